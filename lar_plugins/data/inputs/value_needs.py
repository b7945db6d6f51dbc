"""What operators, and an input's name, ask of its values. To teach lar an operator, add it to a table here.

A need with a rank competes with the input's other needs. A need with `accepts` steps in only if the operator
would refuse the values that were drawn, so adding one changes no valid value of a seed.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from lar.inputs import names
from lar.inputs.sites import Arrival, Site
from lar.tensors import Array
from lar_plugins.data.inputs.recipes import (
    HIDING_MASK,
    INDICES,
    MASK,
    Rank,
    Recipe,
    Subject,
    ValueNeed,
    constant,
    fits,
)

Rule: TypeAlias = Callable[[Site, Subject], ValueNeed | None]

_CATEGORIES = ("cats_int64s", "cats_strings", "keys_int64s", "keys_strings", "keys_floats", "keys_tensor")
_VOCABULARIES = ("string_vocabulary", "int64_vocabulary")
_FRAME = 16
_HIDDEN_SCORE = -1e4


def _at(places: str, rule: Rule | ValueNeed) -> dict[tuple[str, int], Rule]:
    """Return a rule for each of `places`, which are operators' inputs written as type:position."""
    stated: Rule = (lambda site, subject: rule) if isinstance(rule, ValueNeed) else rule
    return {(op_type, int(position)): stated for op_type, position in re.findall(r"(\w+):(\d+)", places)}


def _shape(site: Site, position: int, subject: Subject) -> tuple[int, ...] | None:
    """Return an operand's shape for these inputs, if all of it is known."""
    shape = site.operand(position).shape
    sizes = [
        size for axis in range(len(shape or ())) if (size := _size(site, position, axis, subject)) is not None
    ]
    return tuple(sizes) if shape is not None and len(sizes) == len(shape) else None


def _size(site: Site, position: int, axis: int, subject: Subject) -> int | None:
    dim = site.size_along(position, axis)
    return subject.sizes.get(dim) if isinstance(dim, str) else dim


def _exactly(values: Sequence[float], role: str, accepts: Callable[[Array], object]) -> ValueNeed:
    return ValueNeed(Recipe(role=role, exactly=values), accepts=accepts)


def _at_least(least: int, value: int, role: str) -> ValueNeed:
    return ValueNeed(constant(value, role), accepts=lambda drawn: (drawn >= least).all())


def _index(site: Site, subject: Subject) -> ValueNeed:
    name, greatest = subject.port.name, site.extent - 1 if site.extent else math.inf
    if names.is_mask(name) or names.is_length(name, subject.version):
        return ValueNeed(greatest=greatest)
    # Every table has a row 0, however the index is shifted.
    is_ordered = bool(subject.shape) and names.is_ordered(name, subject.version)
    recipe = Recipe(0, (site.extent or 1) - 1, INDICES, counts_up=is_ordered)
    return ValueNeed(recipe, Rank.INDEX, greatest=greatest)


def _positions(site: Site, subject: Subject) -> ValueNeed | None:
    if site.arrival != Arrival.UNCHANGED:
        return None
    return _counting_up(subject)._replace(greatest=site.extent - 1 if site.extent else math.inf)


def _last_place(site: Site, subject: Subject) -> ValueNeed:
    last = 0 if subject.past is None or site.arrival != Arrival.UNCHANGED else subject.past + subject.new - 1
    return ValueNeed(constant(last, "lengths, less one"), Rank.LAST_PLACE)


def _total_length(site: Site, subject: Subject) -> ValueNeed:
    if subject.past is None or site.arrival != Arrival.UNCHANGED:
        return ValueNeed(constant(1, "sizes"), Rank.SIZE)
    return ValueNeed(constant(subject.past + subject.new, "lengths"), Rank.LAST_PLACE)


def _shape_for_any(site: Site, subject: Subject) -> ValueNeed:
    is_list = len(subject.shape) == 1 and subject.elements > 1
    sizes = [1] * (subject.elements - 1) + [-1] if is_list else []
    return ValueNeed(Recipe(1, 1, "a shape", exactly=sizes), Rank.SHAPE)


OF_INTEGERS = {
    **_at(
        "Gather:1 GatherElements:1 GatherND:1 GatherBlockQuantized:1 Scatter:1 ScatterElements:1 ScatterND:1 "
        "EmbedLayerNormalization:0 EmbedLayerNormalization:1 EmbedLayerNormalization:8 "
        "QEmbedLayerNormalization:0 QEmbedLayerNormalization:1 ArrayFeatureExtractor:1 SequenceAt:1 "
        "SequenceErase:1 SequenceInsert:2 MaxUnpool:1 RoiAlign:2 TensorScatter:2 "
        "NegativeLogLikelihoodLoss:1 SoftmaxCrossEntropyLoss:1 Range:0 Slice:1 CumSum:1",
        _index,
    ),
    **_at("RotaryEmbedding:1 RotaryEmbedding:3 GroupQueryAttention:9", _positions),
    **_at("GroupQueryAttention:5", _last_place),
    **_at("GroupQueryAttention:6", _total_length),
    **_at("Reshape:1", _shape_for_any),
    **_at(
        "Slice:3 Squeeze:1 Unsqueeze:1 Pad:3 ReduceSum:1 ReduceMean:1 ReduceMax:1 ReduceMin:1 ReduceProd:1 "
        "ReduceL1:1 ReduceL2:1 ReduceLogSum:1 ReduceLogSumExp:1 ReduceSumSquare:1",
        ValueNeed(Recipe(0, math.inf, "axes", counts_up=True), Rank.AXES),
    ),
    **_at(
        "ConstantOfShape:0 Expand:1 Tile:1 TopK:1 Loop:0 Loop:1 Range:1 Range:2 OneHot:1 Slice:2 Slice:4 "
        "Resize:3 SplitToSequence:1 CenterCropPad:1 LSTM:4 GRU:4 RNN:4 ReverseSequence:1",
        ValueNeed(constant(1, "sizes"), Rank.SIZE),
    ),
    **_at("Div:1 Mod:1 Reciprocal:0 Log:0", ValueNeed(Recipe(1, 9, "divisors"), Rank.DIVISOR, least=1)),
}


def _compared(site: Site, subject: Subject) -> ValueNeed | None:
    """Ask for the constant that the graph compares a single value with.

    A constant below 2, or one that many elements are compared with, is a marker such as the padding's.
    """
    port, known = subject.port, site.operand(1 - site.position).constant or ()
    recipe = Recipe(role="the graph compares it with that", choices=known)
    if len(known) != 1 or set(port.shape or [1]) != {1} or not (port.dtype and fits(recipe, port.dtype, ())):
        return None
    return ValueNeed(recipe, Rank.COMPARED) if isinstance(known[0], str) or known[0] > 1 else None


def _hiding(site: Site, subject: Subject) -> ValueNeed | None:
    """Ask for zeros in a mask that hides what it is true for, as `masked_fill(mask, -inf)` does."""
    name, filler = subject.port.name, site.operand(1).constant or ()
    if subject.version < 3 or not names.is_mask(name) or names.is_tokenizers_mask(name):
        return None
    is_hiding = len(filler) == 1 and isinstance(filler[0], float) and filler[0] <= _HIDDEN_SCORE
    return ValueNeed(constant(0, HIDING_MASK), Rank.MASK) if is_hiding else None


def _categories(site: Site, subject: Subject) -> ValueNeed | None:
    lists = (site.attributes.get(name, ()) for name in (*_CATEGORIES, *_VOCABULARIES))
    is_text = (subject.port.key.kind if subject.port.key else subject.kind) == "string"
    if not (known := next((each for each in lists if each and isinstance(each[0], str) == is_text), ())):
        return None
    recipe = Recipe(role="an encoder's categories", choices=known, column=site.column)
    return ValueNeed(recipe, accepts=lambda drawn: set(drawn.ravel().tolist()) <= set(known))


def _steps(site: Site, subject: Subject) -> ValueNeed | None:
    axis = site.attribute("time_axis" if site.op_type == "ReverseSequence" else "layout", 0)
    if (steps := _size(site, 0, axis, subject)) is None:
        return None
    if subject.version > 1 and subject.kind == "integer":
        return ValueNeed(constant(steps, "lengths"), Rank.STEPS)
    return ValueNeed(constant(steps, "lengths"), accepts=lambda drawn: (drawn <= steps).all())


def _parts(site: Site, subject: Subject) -> ValueNeed | None:
    whole, count = _size(site, 0, site.attribute("axis", 0), subject), subject.elements
    if whole is None or not (subject.shape and count):
        return None
    parts = [whole // count + (part < whole % count) for part in range(count)]
    return _exactly(parts, "sizes of parts", lambda drawn: drawn.sum() == whole)


def _flat_shape(site: Site, subject: Subject) -> ValueNeed | None:
    shape = _shape(site, 0, subject)
    is_valid = subject.elements != 1 or shape is None or math.prod(shape) == 1
    return _exactly([-1], "a shape", lambda _: is_valid)


def _axes_of_one(site: Site, subject: Subject) -> ValueNeed | None:
    ones = [axis for axis, size in enumerate(_shape(site, 0, subject) or ()) if size == 1]
    if len(ones) < subject.elements:
        return None
    return _exactly(ones[: subject.elements], "axes", lambda drawn: np.isin(drawn, ones).all())


def _scales(site: Site, subject: Subject) -> ValueNeed | None:
    if site.position == 1 and max(site.operands) > 1:  # From opset 11 on, that is the region of interest.
        return None
    count, axes = subject.elements, site.attributes.get("axes")
    sizes = [_size(site, 0, axis, subject) for axis in axes or range(count)]
    kept = 2 if count > 2 and not axes else 0  # The batch and the channels.
    is_free = site.op_type == "Resize" and (site.attribute("mode", "nearest") == "nearest" or count < 4)

    def accepts(drawn: Array) -> bool:
        pairs = zip(sizes, drawn.ravel(), strict=False)
        return is_free and all(size is None or size * scale >= 1 for size, scale in pairs)

    return _exactly([1] * kept + [2] * (count - kept), "scales", accepts)


def _frame(site: Site, subject: Subject) -> ValueNeed | None:
    window = _size(site, 2, 0, subject) if site.position == 3 else None
    length = window or min(_FRAME, _size(site, 0, 1, subject) or _FRAME)
    return ValueNeed(constant(length, "a frame"), accepts=lambda drawn: (drawn >= (window or 1)).all())


def _grid_size(site: Site, subject: Subject) -> ValueNeed | None:
    if (batch := _size(site, 0, 0, subject)) is None:
        return None
    size = [batch, 1, *[2] * (subject.elements - 2)]
    return _exactly(size, "sizes", lambda drawn: drawn.all() and drawn.flat[0] == batch)


def _unpooled_shape(site: Site, subject: Subject) -> ValueNeed | None:
    shape, kernel = _shape(site, 0, subject), site.attributes.get("kernel_shape", ())
    if shape is None:
        return None
    sides = zip(shape[2:], kernel, site.attributes.get("strides") or [1] * len(kernel), strict=False)
    least = [*shape[:2], *((size - 1) * stride + width for size, width, stride in sides)]
    return _exactly(least, "a shape", lambda drawn: drawn.size != len(least) or (drawn >= least).all())


def _image_of_blocks(site: Site, subject: Subject) -> ValueNeed | None:
    """Return what Col2Im needs of its image's shape.

    All blocks lie along one axis: the most padded, as padding alone makes room for several.
    """
    rank = subject.elements
    pads, blocks = site.attributes.get("pads") or [0] * 2 * rank, _size(site, 0, 2, subject)
    if blocks is None or len(pads) != 2 * rank:
        return None
    padding = np.add(pads[:rank], pads[rank:])
    counts = np.where(np.arange(rank) == padding.argmax(), blocks, 1)
    strides = np.resize(site.attributes.get("strides") or 1, rank)
    dilations = np.resize(site.attributes.get("dilations") or 1, rank)
    reach = dilations * (np.resize(site.operand(2).constant or 1, rank) - 1) + 1
    sides = (counts - 1) * strides + reach - padding
    return _exactly(sides.tolist(), "sizes", lambda drawn: (drawn == sides).all())


OF_ANY_TYPE = {
    **_at("Equal:0 Equal:1", _compared),
    **_at("Where:0", _hiding),
    **_at("OneHotEncoder:0 LabelEncoder:0 CategoryMapper:0 DictVectorizer:0", _categories),
    **_at("LSTM:4 GRU:4 RNN:4 ReverseSequence:1", _steps),
    **_at("Split:1 SplitToSequence:1", _parts),
    **_at("Reshape:1", _flat_shape),
    **_at("Squeeze:1", _axes_of_one),
    **_at("Resize:1 Resize:2 Upsample:1", _scales),
    **_at("OneHot:1", _at_least(1, 2, "a depth")),
    **_at("STFT:1 STFT:3", _frame),
    **_at("DFT:1 HannWindow:0 HammingWindow:0 BlackmanWindow:0", _at_least(1, _FRAME, "a frame")),
    **_at("MelWeightMatrix:0", _at_least(1, 8, "bins")),
    **_at("MelWeightMatrix:1", _at_least(1, _FRAME, "a frame")),
    **_at("MelWeightMatrix:2", _at_least(2, 16_000, "a sample rate")),
    **_at("AffineGrid:1", _grid_size),
    **_at("MaxUnpool:2", _unpooled_shape),
    **_at("Col2Im:1", _image_of_blocks),
    **_at("Col2Im:2", _at_least(1, 1, "sizes")),
}

OPERATORS = frozenset(op_type for op_type, _ in OF_ANY_TYPE)
"""The operators whose operands and attributes the rules read."""


def operator_needs(subject: Subject, sites: Sequence[Site]) -> Iterator[ValueNeed]:
    for site in sites:
        place, rules = (site.op_type, site.position), []
        if subject.kind == "integer" and site.arrival >= Arrival.SHIFTED:
            rules.append(OF_INTEGERS.get(place))
        if site.arrival == Arrival.UNCHANGED and site.operands:
            rules.append(OF_ANY_TYPE.get(place))
        yield from (need for rule in rules if rule and (need := rule(site, subject)))


def name_needs(subject: Subject) -> Iterator[ValueNeed]:
    """Yield what an input's name says of its values, for all that the graph leaves open."""
    name, kind, past, version = subject.port.name, subject.kind, subject.past, subject.version
    if names.is_mask(name) and kind in ("bool", "integer", "float"):
        is_hiding = version > 2 and names.is_key_padding(name)
        yield ValueNeed(constant(0, HIDING_MASK) if is_hiding else constant(1, MASK), Rank.MASK)
    elif kind == "integer" and names.is_positions(name, version):
        yield _counting_up(subject)
    elif kind == "integer" and names.is_length(name, version):
        if past is not None and names.is_total(name):
            length = past + subject.new
        elif past is not None and names.is_past(name):
            length = past
        else:
            length = _sequence_length(subject)
        yield ValueNeed(constant(length, "lengths"), Rank.LENGTH)
    elif kind in ("integer", "float") and names.is_picture_size(name, version) and subject.shape[-1:] == (2,):
        images = [shape for shape in subject.shapes.values() if len(shape) == 4]
        if image := max(images, key=math.prod, default=None):
            has_channels_last = image[3] in (1, 3, 4) and image[1] not in (1, 3, 4)
            sides = image[1:3] if has_channels_last else image[2:]
            yield ValueNeed(Recipe(role="the image's size", exactly=sides), Rank.IMAGE_SIZE)


def _counting_up(subject: Subject) -> ValueNeed:
    delays = subject.delays if subject.shape[-2:-1] == (len(subject.delays),) else ()
    recipe = Recipe(subject.past or 0, math.inf, "positions", counts_up=True, delays=delays)
    return ValueNeed(recipe, Rank.CACHE)


def _sequence_length(subject: Subject) -> int:
    """Return the length of the input that the subject describes: one named like it, or else the first."""
    lengths, shapes = subject.port, subject.shapes
    others = [port for port, shape in shapes.items() if port is not lengths and len(shape) > 1]
    if not others or names.is_past(lengths.name):
        return 1
    stem = re.split(r"[\W_]", lengths.name)[0]
    described = next((port for port in others if port.name.startswith(stem)), others[0])
    axes = list(zip(described.shape or (), shapes[described], strict=False))
    batch = [dim for dim in (lengths.shape or ())[:1] if isinstance(dim, str)]
    unbatched = [(dim, size) for dim, size in axes if not (names.is_batch(dim) or dim in batch)]
    axes = unbatched if len(unbatched) < len(axes) else axes[1:]
    free = [size for dim, size in axes if not isinstance(dim, int)]
    # Where it could be either of several axes, the shortest is valid for all.
    return min(free or [size for _, size in axes], default=1)
