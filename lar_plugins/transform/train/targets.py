"""The outputs that the loss is taken of, and the labels that go with them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from lar import UsageError, text
from lar.graph import Graph, Node, Tensor
from lar.tensors import DTYPES, Dim, Port, Value
from lar_plugins.transform.train.shapes import Dims, infer_dims, measure_shapes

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
        # A fixed size may be left over from an export with a batch of 1.
        usable = (
            isinstance(found, int) or found in names,
            stated != 1 and (isinstance(stated, int) or stated in names),
        )
        return found if usable[0] and found is not None else stated if usable[1] else None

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
