"""The loss: the outputs that it is taken of, their labels, and its operators, which are ordinary ones."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import zip_longest

import numpy as np
import onnx

from lar import GraphModel, UsageError, text
from lar.graph import Graph, Node, Ref, Tensor
from lar.tensors import DTYPES, Dim, Port, Value
from lar_plugins.transform.train.settings import Settings
from lar_plugins.transform.train.shapes import Dims, infer_dims, measure_shapes
from lar_plugins.transform.train.tape import Tape, declare

LABEL = "label"
_IN_PLACE = ("Identity", "Cast", "Dropout")
_VIEWS = (*_IN_PLACE, "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


@dataclass(frozen=True)
class Target:
    output: Tensor
    """The output, in the graph as the file has it."""
    dims: Dims | None
    """A name among them is that of a dimension of an input."""
    inputs: Sequence[Port]
    label_name: str
    class_axis: int | None = None
    """The axis of the classes. Only the NLL loss has one."""

    @property
    def label(self) -> Port:
        dtype = self.output.dtype if self.class_axis is None else DTYPES["int64"]
        return Port(self.label_name, dtype, self.dims and self._without_classes(self.dims))

    @property
    def unlabelled_axes(self) -> list[int]:
        """The output's axes that a label lacks: that of the classes, and those of size 1 after it."""
        if self.class_axis is None:
            return []
        ones = (axis for axis, dim in enumerate(self.dims or ()) if dim == 1 and axis > self.class_axis)
        return [self.class_axis, *ones]

    def guide(self, inputs: Mapping[str, Value]) -> tuple[tuple[int, ...], int | None]:
        """Return the shape of a label for these inputs, and the number of classes."""
        dims = self.expected_dims(inputs)
        if dims is None or None in dims:
            dims = measure_shapes(self.output.scope.graph, [self.output], inputs)[self.output.key]
        shape = tuple(int(dim or 0) for dim in self._without_classes(dims))
        return shape, None if self.class_axis is None else int(dims[self.class_axis] or 0)

    def expected_dims(self, inputs: Mapping[str, Value]) -> Dims | None:
        sizes = {
            dim: size
            for port in reversed(self.inputs)
            for dim, size in zip(port.shape or (), getattr(inputs.get(port.name), "shape", ()), strict=False)
        }
        return self.dims and tuple(sizes.get(dim) if isinstance(dim, str) else dim for dim in self.dims)

    def check(self, label: Value, dims: Dims | None, iteration: int) -> None:
        """Refuse a label that does not fit the output's sizes.

        The graph itself would broadcast the label, or count from the end.
        """
        if dims is None or not isinstance(label, np.ndarray):
            return
        wanted = self._without_classes(dims)
        if not Port("", None, wanted).accepts(label.shape):
            raise UsageError(
                f"{self.label_name} is {text.shape(label.shape)} in iteration {iteration}, but the output "
                f"{self.output.name} is {text.shape(dims)} and needs {text.shape(wanted)}"
            )
        classes = None if self.class_axis is None else dims[self.class_axis]
        if isinstance(classes, int) and (wrong := label[(label < 0) | (label >= classes)]).size:
            raise UsageError(
                f"{self.label_name} holds {wrong[0]} in iteration {iteration}, but the output "
                f"{self.output.name} has the classes 0 to {classes - 1}"
            )

    def _without_classes(self, dims: Dims) -> Dims:
        dropped = {axis % len(dims) for axis in self.unlabelled_axes} if dims else set()
        return tuple(dim for axis, dim in enumerate(dims) if axis not in dropped)


def find_targets(graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port], loss: str) -> list[Target]:
    listed = text.listing([f"{port.name} ({port.type_name})" for port in outputs], 8)
    if loss == "nll" and len(outputs) != 1:
        raise UsageError(
            f"--nll needs exactly one output, but the model has {len(outputs)}: {listed}",
            "--train with --loss mse or --loss l1 takes several.",
        )
    floats = {p.name: p for p in outputs if p.name in graph.tensors and graph.tensors[p.name].is_float}
    if not floats:
        raise UsageError(f"--train needs a float output to take the loss of, but the model has {listed}")
    inferred, targets = infer_dims(graph), []
    names = {dim for port in inputs for dim in port.shape or ()}
    for port in floats.values():
        output, dims = graph.tensors[port.name], _merged(inferred.get(port.name), port.shape, names)
        label = LABEL if len(floats) == 1 else f"{LABEL}.{port.name}"
        if label in graph.tensors:
            raise UsageError(f"--train adds the input {label}, but the model has a tensor of that name")
        targets.append(
            Target(output, dims, inputs, label, _class_axis(output, dims) if loss == "nll" else None)
        )
    return targets


def lineage(output: Tensor) -> Iterator[Node]:
    """Yield the nodes that only rearrange an output, last first, and then the one that computes it."""
    node = output.producer
    while node:
        yield node
        source = node.inputs[0] if node.op_type in _VIEWS else None
        node = source.producer if source and source.is_float else None


def _merged(inferred: Dims | None, declared: Dims | None, names: set[Dim]) -> Dims | None:
    if inferred is None and declared is None:
        return None
    if inferred is not None and len(inferred) != len(declared or ()):
        declared = None

    def best(found: Dim, stated: Dim) -> Dim:
        if found is not None and (isinstance(found, int) or found in names):
            return found
        # A fixed size may be left over from an export with a batch of 1.
        return stated if stated != 1 and (isinstance(stated, int) or stated in names) else None

    return tuple(best(*pair) for pair in zip_longest(inferred or (), declared or ()))


def _class_axis(output: Tensor, dims: Dims | None) -> int:
    """Return the axis of a last Softmax, or else an image's channels, or else the last axis."""
    if dims == ():
        raise UsageError(f"--nll needs an axis of classes, but the output {output.name} is a scalar")
    maker = next((node for node in lineage(output) if node.op_type not in _IN_PLACE), None)
    axis = 1 if len(dims or ()) > 3 else -1
    if maker and maker.op_type in ("Softmax", "LogSoftmax"):
        axis = maker.attribute("axis", 1 if output.scope.graph.opset < 13 else -1)
    axis = axis % len(dims) if dims else axis
    if dims and dims[axis] == 1:
        raise UsageError(
            f"--nll needs at least two classes, but axis {axis} of {output.name} {text.shape(dims)} has one",
            "--train with --loss mse or --loss l1 takes any output.",
        )
    return axis


def add_loss(model: GraphModel, targets: Sequence[Target], given: Collection[str], settings: Settings) -> str:
    """Add the loss, and return its name. `given` are the inputs that have values, labels among them."""
    tape = Tape(model)
    tape.begin("loss", "loss")
    # A sum of many terms overflows in half precision.
    dtype = "float64" if any(_ref(target.output).dtype == "float64" for target in targets) else "float32"
    parts, reduction = [], "ReduceSum" if settings.loss_reduction == "sum" else "ReduceMean"
    for target in targets:
        output, port, label = model.graph.tensors[target.output.key], target.label, None
        if port.name in given and port.dtype:
            label = Ref(tape.claim(port.name), port.dtype.name)
            tape.inputs.append(declare(*label, port.shape))
        if label and target.class_axis is not None:
            places = tape("Unsqueeze", label, target.unlabelled_axes)
            scores = tape.cast(_log_probabilities(tape, output, target.class_axis), dtype)
            terms = tape("Sub", 0, tape("GatherElements", scores, places, axis=target.class_axis))
        else:
            error = tape.cast(_ref(output), dtype)
            error = tape("Sub", error, tape.cast(label, dtype)) if label else error
            terms = tape("Abs", error) if settings.loss == "l1" else tape("Pow", error, 2)
        parts.append(tape(reduction, terms, keepdims=0))
    loss = reduce(partial(tape, "Add"), parts)
    name = tape.give(loss if settings.loss_scale == 1 else tape("Mul", loss, settings.loss_scale), "loss", ())
    tape.commit()
    return name


def kind_of_scores(graph: Graph, target: Target) -> str:
    """Return what the NLL loss takes the output for."""
    makers = [node.op_type for node in lineage(graph.tensors[target.output.key])]
    return {"Softmax": "probabilities", "LogSoftmax": "log-probabilities"}.get("".join(makers[-1:]), "logits")


def _log_probabilities(tape: Tape, output: Tensor, axis: int) -> Ref:
    views = list(lineage(output))
    maker = views.pop() if views else None
    if maker and maker.op_type == "LogSoftmax":
        return _ref(output)
    if not (maker and maker.op_type == "Softmax" and maker.inputs[0]):
        return tape("LogSoftmax", _ref(output), axis=axis)
    # From the logits: the logarithm of a probability that has underflowed is infinite.
    value = tape("LogSoftmax", _ref(maker.inputs[0]), axis=maker.attribute("axis", -1))
    for view in reversed(views):
        if view.op_type not in _IN_PLACE:
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in view.proto.attribute}
            value = tape(view.op_type, value, *map(_ref, filter(None, view.inputs[1:])), **attributes)
    return value


def _ref(tensor: Tensor) -> Ref:
    return Ref(tensor.key, tensor.dtype.name if tensor.dtype else "")
