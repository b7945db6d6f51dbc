"""The loss, in ordinary operators that are differentiated like the model's own."""

from collections.abc import Collection, Sequence
from functools import partial, reduce

import onnx

from lar import GraphModel
from lar.graph import Graph, Ref, Tensor
from lar_plugins.transform.train.settings import Settings
from lar_plugins.transform.train.tape import Tape, declare
from lar_plugins.transform.train.targets import Target, lineage


def add_loss(model: GraphModel, targets: Sequence[Target], given: Collection[str], settings: Settings) -> str:
    """Return the name of its output. `given` are the inputs that have values, labels among them."""
    tape = Tape(model)
    tape.begin("loss", "loss")
    # A sum of many terms overflows in half precision.
    dtype = "float64" if any(_ref(target.output).dtype == "float64" for target in targets) else "float32"
    parts = []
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
        parts.append(
            tape("ReduceSum" if settings.loss_reduction == "sum" else "ReduceMean", terms, keepdims=0)
        )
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
        if view.op_type not in ("Identity", "Cast", "Dropout"):
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in view.proto.attribute}
            value = tape(view.op_type, value, *map(_ref, filter(None, view.inputs[1:])), **attributes)
    return value


def _ref(tensor: Tensor) -> Ref:
    return Ref(tensor.key, tensor.dtype.name if tensor.dtype else "")
