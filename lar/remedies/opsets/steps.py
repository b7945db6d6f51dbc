"""What has to be done to a node for each version of its operator that changed its form or its meaning."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx

from lar.remedies.opsets.draft import NodeDraft

Step = Callable[[NodeDraft], None]

STEPS: dict[tuple[str, int], Step] = {}
"""What brings a node of an operator into the version that an opset introduced."""


def step(opset: int, *op_types: str) -> Callable[[Step], Step]:
    def register(function: Step) -> Step:
        STEPS.update({(op_type, opset): function for op_type in op_types})
        return function

    return register


class Moved(NamedTuple):
    """An attribute that became an input."""

    attribute: str
    position: int
    dtype: Any = np.int64
    """None stands for the type of the first input."""
    old_default: Any = None
    """The attribute's default, if the input's is another."""
    is_wrapped: bool = False
    """Whether a number became a vector of one."""


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
MOVED: dict[tuple[str, int], list[Moved]] = {
    ("Reshape", 5): [Moved("shape", 1)],
    ("Upsample", 9): [Moved("scales", 1, np.float32)],
    ("Slice", 10): [Moved("starts", 1), Moved("ends", 2), Moved("axes", 3)],
    ("TopK", 10): [Moved("k", 1, is_wrapped=True)],
    ("Clip", 11): [Moved("min", 1, None), Moved("max", 2, None)],
    ("Pad", 11): [Moved("pads", 1), Moved("value", 2, None)],
    ("Dropout", 12): [Moved("ratio", 1, np.float32)],
    ("Split", 13): [Moved("split", 1)],
    **{(op_type, 13): [Moved("axes", 1)] for op_type in ("ReduceSum", "Squeeze", "Unsqueeze")},
    **{(f"Reduce{kind}", 18): [Moved("axes", 1)] for kind in _REDUCTIONS},
    ("DFT", 20): [Moved("axis", 2, old_default=1)],
}


def to_input(draft: NodeDraft, moved: Moved) -> None:
    value = draft.pop(moved.attribute, moved.old_default)
    if value is not None and value != []:
        value = [value] if moved.is_wrapped else value
        name = draft.constant(value, moved.dtype) if moved.dtype else draft.like_input(value)
        draft.set_input(moved.position, name)


def to_attribute(draft: NodeDraft, moved: Moved) -> None:
    inputs = draft.node.input
    if any(inputs[moved.position + 1 :]):
        raise draft.refusal("it has an input that this opset lacks")
    if any(inputs[moved.position :]):
        values = draft.values_of(inputs[moved.position])
        if values is None or not values.size or moved.dtype is None:
            raise draft.refusal(f"its input {inputs[moved.position]} cannot become an attribute")
        draft.set(**{moved.attribute: values.item() if moved.is_wrapped else values.tolist()})
    elif moved.old_default is not None:
        raise draft.refusal(f"its {moved.attribute} had another default")
    del inputs[moved.position :]


@step(2, "Pad")
def _rename_paddings(draft: NodeDraft) -> None:
    draft.set(pads=draft.pop("paddings"))


@step(2, "LpPool", "GlobalLpPool")
def _whole_power(draft: NodeDraft) -> None:
    if (power := draft.pop("p", 2)) != int(power):
        raise draft.refusal("its p is no whole number")
    draft.set(p=int(power))


@step(4, "Concat")
def _state_axis(draft: NodeDraft) -> None:
    draft.set(axis=draft.get("axis", 1))


@step(6, "Cast")
def _number_the_type(draft: NodeDraft) -> None:
    draft.set(to=onnx.TensorProto.DataType.Value(draft.get("to").decode().upper()))


@step(6, "Selu")
def _keep_old_defaults(draft: NodeDraft) -> None:
    draft.set(alpha=draft.get("alpha", 1.6732), gamma=draft.get("gamma", 1.0507))


@step(7, "Add", "And", "Div", "Equal", "Gemm", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
def _broadcast_as_numpy(draft: NodeDraft) -> None:
    broadcasts, axis = draft.pop("broadcast", 0), draft.pop("axis")
    if broadcasts and axis is not None:
        _align_second_input(draft, axis)


@step(7, "PRelu")
def _slope_by_channel(draft: NodeDraft) -> None:
    if draft.scope.rank(draft.node.input[1]) in (1, None):
        _align_second_input(draft, 1)


def _align_second_input(draft: NodeDraft, axis: int) -> None:
    first, second = map(draft.scope.rank, draft.node.input)
    if first is None or second is None:
        raise draft.refusal("the ranks of its inputs are not known")
    if (lacking := first - second - (axis + first if axis < 0 else axis)) > 0:
        draft.node.input[1] = draft.unsqueezed(draft.node.input[1], lacking)


@step(7, "BatchNormalization", "Dropout")
def _only_infer(draft: NodeDraft) -> None:
    if not draft.pop("is_test", 1):
        raise draft.refusal("it is in training mode")


@step(7, "GRU", "LSTM", "RNN")
def _drop_output_sequence(draft: NodeDraft) -> None:
    draft.pop("output_sequence")


@step(7, "Upsample")
def _list_the_scales(draft: NodeDraft) -> None:
    draft.set(scales=[1.0, 1.0, draft.pop("height_scale"), draft.pop("width_scale")])
    if draft.get("mode") == b"bilinear":
        draft.set(mode="linear")


@step(9, "BatchNormalization")
def _drop_spatial(draft: NodeDraft) -> None:
    if not draft.pop("spatial", 1) and draft.scope.rank(draft.node.input[1]) != 1:
        raise draft.refusal("it normalises each place by itself")


@step(6, "Tile")
@step(9, "Scan")
def _refuse(draft: NodeDraft) -> None:
    raise draft.refusal("its inputs have another meaning there")


@step(14, "BatchNormalization")
def _only_one_output(draft: NodeDraft) -> None:
    if any(draft.node.output[1:]):
        raise draft.refusal("it is in training mode")


@step(10, "Upsample")
def _upsample_as_resize(draft: NodeDraft) -> None:
    draft.node.op_type = "Resize"


@step(11, "Resize")
def _state_the_coordinates(draft: NodeDraft) -> None:
    """Until then the nearest pixel was the one before when enlarging, and the one after when shrinking."""
    data, scales = draft.node.input
    region = draft.constant([], np.float32)
    draft.node.input[:] = data, region, scales
    draft.set(coordinate_transformation_mode="asymmetric")
    if draft.get("mode", b"nearest") != b"nearest":
        return
    factors = draft.values_of(scales)
    if draft.original.op_type == "Upsample" or (factors is not None and (factors >= 1).all()):
        draft.set(nearest_mode="floor")
        return
    one = draft.constant([1], np.float32)
    shrinking = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil"}
    draft.node.input[0] = draft.add("Resize", data, region, draft.add("Min", scales, one), **shrinking)
    draft.node.input[2] = draft.add("Max", scales, one)
    draft.set(nearest_mode="floor")


@step(11, "Scatter")
def _scatter_elements(draft: NodeDraft) -> None:
    draft.node.op_type = "ScatterElements"


@step(13, "Hardmax", "LogSoftmax", "Softmax")
def _keep_the_flattening(draft: NodeDraft) -> None:
    """Until then it took all axes from `axis` on together."""
    data, axis = draft.node.input[0], draft.get("axis", 1)
    if axis != -1 and axis + 1 != draft.scope.rank(data):
        draft.node.input[0] = draft.add("Flatten", data, axis=axis)
        keeps_zeros = {"allowzero": 1} if draft.target >= 14 else {}
        draft.follow_with("Reshape", draft.add("Shape", data), **keeps_zeros)
    draft.set(axis=-1)


@step(16, "RoiAlign")
def _keep_the_pixels(draft: NodeDraft) -> None:
    draft.set(coordinate_transformation_mode="output_half_pixel")


@step(18, "Split")
def _count_the_outputs(draft: NodeDraft) -> None:
    if not any(draft.node.input[1:]):
        del draft.node.input[1:]
        draft.set(num_outputs=len(draft.node.output))


@step(19, "AveragePool")
def _refuse_overhang(draft: NodeDraft) -> None:
    if draft.get("ceil_mode") and draft.get("count_include_pad"):
        raise draft.refusal("some engines count a window that hangs over the edge differently there")


@step(20, "GridSample")
def _rename_the_mode(draft: NodeDraft) -> None:
    if mode := draft.get("mode"):
        draft.set(mode=mode.removeprefix(b"bi"))


@step(21, "GroupNormalization")
def _scale_by_channel(draft: NodeDraft) -> None:
    """Until then each group had one scale and one bias."""
    channels = draft.add("Shape", draft.node.input[0], start=1, end=2)
    repeats = draft.add("Div", channels, draft.constant([draft.get("num_groups")]))
    shape = draft.add("Concat", draft.constant([1]), repeats, axis=0)
    for index in (1, 2):
        column = draft.add("Reshape", draft.node.input[index], draft.constant([-1, 1]))
        draft.node.input[index] = draft.add(
            "Reshape", draft.add("Expand", column, shape), draft.constant([-1])
        )
