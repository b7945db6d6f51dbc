"""Choosing values that a model accepts, from how it uses an input or else from the input's name."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lar import Use
from lar.tensors import Port
from lar_plugins.data.inputs.shapes import is_batch

# Positive and away from zero, so that generated values alone break no Sqrt, Log or Div.
FLOATS = (0.1, 1.0)


def _places(spelt: str) -> frozenset[tuple[str, int]]:
    return frozenset((op, int(position)) for op, position in re.findall(r"(\w+):(\d+)", spelt))


# Operator inputs, as type:position.
INDICES = _places(
    "Gather:1 GatherElements:1 GatherND:1 GatherBlockQuantized:1 Scatter:1 ScatterElements:1 ScatterND:1 "
    "EmbedLayerNormalization:0 EmbedLayerNormalization:1 EmbedLayerNormalization:8 ArrayFeatureExtractor:1 "
    "SequenceAt:1 SequenceErase:1 SequenceInsert:2 MaxUnpool:1 RoiAlign:2 RotaryEmbedding:3 TensorScatter:2 "
    "NegativeLogLikelihoodLoss:1 SoftmaxCrossEntropyLoss:1 Range:0 Slice:1 CumSum:1"
)
POSITIVE = _places("Div:1 Mod:1 Reciprocal:0 Log:0")
SIZES = _places(
    "ConstantOfShape:0 Expand:1 Tile:1 TopK:1 Loop:0 Loop:1 Range:1 Range:2 OneHot:1 Slice:2 Slice:4 "
    "Resize:3 SplitToSequence:1 CenterCropPad:1 GroupQueryAttention:6 LSTM:4 GRU:4 RNN:4 ReverseSequence:1"
)
AXES = _places(
    "Slice:3 Squeeze:1 Unsqueeze:1 Pad:3 ReduceSum:1 ReduceMean:1 ReduceMax:1 ReduceMin:1 ReduceProd:1 "
    "ReduceL1:1 ReduceL2:1 ReduceLogSum:1 ReduceLogSumExp:1 ReduceSumSquare:1"
)

_MASK = re.compile(r"mask|valid", re.IGNORECASE)
_LENGTH = re.compile(r"length|(?<![a-z])lens?(?![a-z])|seqlen", re.IGNORECASE)
_POSITIONS = re.compile(r"position|(?<![a-z])pos_ids", re.IGNORECASE)


class Recipe(NamedTuple):
    low: float
    high: float
    role: str = ""
    """What the values are taken for, to tell the user."""
    counts_up: bool = False
    """From `low` along the last axis, and not past `high`."""


def choose_recipe(port: Port, uses: Sequence[Use] | None, shapes: Mapping[Port, tuple[int, ...]]) -> Recipe:
    """`uses` is None where the graph is closed. `shapes` has every input's shape."""
    assert port.dtype
    is_mask = bool(_MASK.search(port.name))
    if port.dtype.kind not in ("integer", "bool"):
        return Recipe(1, 1, "a mask") if is_mask and port.dtype.kind == "float" else Recipe(*FLOATS)
    places = {(use.op_type, use.position) for use in uses or ()}
    if port.dtype.kind == "bool":
        is_condition = math.prod(shapes[port]) == 1
        return Recipe(1, 1, "a mask" if is_mask else "") if is_mask or is_condition else Recipe(0, 1)

    greatest = port.dtype.limits[1]
    if extents := [use.extent or 1 for use in uses or () if (use.op_type, use.position) in INDICES]:
        last = min(min(extents) - 1, greatest)
        if not (is_mask or _LENGTH.search(port.name)):
            first = min(last, 1) if places & POSITIVE else 0
            return Recipe(first, last, "indices", counts_up=bool(_POSITIONS.search(port.name)))
        if all(use.extent for use in uses or () if (use.op_type, use.position) in INDICES):
            greatest = last
    if is_mask:
        return Recipe(min(1, greatest), min(1, greatest), "a mask")
    if ("Reshape", 1) in places:
        return Recipe(1, 1, "a shape")
    if places & AXES:
        return Recipe(0, greatest, "axes", counts_up=True)
    if ("GroupQueryAttention", 5) in places:
        return Recipe(0, 0, "lengths, less one")
    if _LENGTH.search(port.name):
        length = min(_sequence_length(port, shapes), greatest)
        return Recipe(length, length, "lengths")
    if places & SIZES:
        return Recipe(1, 1, "sizes")
    if places & POSITIVE:
        return Recipe(1, min(9, greatest), "divisors")
    if port.dtype.bits <= 8:
        return Recipe(*port.dtype.limits)
    # In a closed graph any integer may be an index, and 0 is the only one that every table has.
    return Recipe(0, 0 if uses is None else 1)


def _sequence_length(lengths: Port, shapes: Mapping[Port, tuple[int, ...]]) -> int:
    """The length of the input that `lengths` most likely describes: one named like it, or the first."""
    others = [port for port, shape in shapes.items() if port is not lengths and len(shape) > 1]
    if not others or "past" in lengths.name.lower():
        return 1
    stem = re.split(r"[\W_]", lengths.name)[0]
    described = next((port for port in others if port.name.startswith(stem)), others[0])
    axes = list(zip(described.shape or (), shapes[described], strict=False))
    batch = next(iter(lengths.shape or ()), None)
    is_batch_axis = [is_batch(dim) or (isinstance(dim, str) and dim == batch) for dim, _ in axes]
    axes = (
        [axis for axis, skip in zip(axes, is_batch_axis, strict=True) if not skip]
        if any(is_batch_axis)
        else axes[1:]
    )
    free = [size for dim, size in axes if not isinstance(dim, int)]
    # Where it could be either of several axes, the shortest is valid for all.
    return min(free or [size for _, size in axes], default=1)
