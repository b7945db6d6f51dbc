"""The sizes that operators need of an input's free dimensions, such as a filter's number of channels."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from lar.inputs.caches import sliding_window
from lar.inputs.sites import Site, Survey
from lar.tensors import Dim

Sizes: TypeAlias = Iterator[tuple[int, Dim]]
"""Axes of the operand, each with the size that it must have."""

NEED_ROOM = ("Conv", "Pool", "Pad", "Resize", "Upsample", "SpaceToDepth", "STFT", "TopK", "Col2Im")
"""An operator with one of these words in its type may refuse a small input."""


def _channels(site: Site, weight: int = 1) -> Sizes:
    if isinstance(each := site.size_along(weight, 1), int):
        yield 1, each * site.attribute("group", 1)


def _like(axis: int, position: int, other_axis: int) -> Callable[[Site], Sizes]:
    return lambda site: iter([(axis, site.size_along(position, other_axis))])


def _gemm(site: Site) -> Sizes:
    yield 0 if site.attribute("transA") else 1, site.size_along(1, 1 if site.attribute("transB") else 0)


def _recurrent_state(site: Site) -> Sizes:
    yield 1 if site.attribute("layout") else 0, site.size_along(1, 0)
    yield 2, site.size_along(2, 2)


def _attention_cache(site: Site) -> Sizes:
    """Yield the sizes that an attention operator needs of its cache.

    A cache is {batch, heads, past, head size}, and the query holds all heads, unless it is split too.
    """
    yield 2, sliding_window(site)
    heads = site.attribute("num_heads") or site.attribute("q_num_heads")
    cached_heads, width = site.attribute("kv_num_heads", heads), site.size_along(0, -1)
    if len(site.operand(0).shape or ()) == 4:
        yield 1, site.size_along(1, 1)
        yield 3, width
    elif heads:
        yield 1, cached_heads
        is_packed = site.op_type == "GroupQueryAttention" and 1 not in site.operands
        if isinstance(width, int):
            yield 3, width // (heads + 2 * cached_heads if is_packed else heads)


def _standard_attention_cache(site: Site) -> Sizes:
    # onnxruntime's operator of this name has keys and values in one tensor of rank 5.
    if len(site.operand(site.position).shape or ()) == 4:
        yield from _attention_cache(site)


SIZES: dict[tuple[str, int], Callable[[Site], Sizes]] = {
    **{(op_type, 0): _channels for op_type in ("Conv", "ConvInteger", "FusedConv")},
    ("QLinearConv", 0): partial(_channels, weight=3),
    **{(op, 0): _like(1, 1, 0) for op in ("ConvTranspose", "BatchNormalization", "InstanceNormalization")},
    **{(op_type, 0): _like(-1, 1, -2) for op_type in ("MatMul", "MatMulInteger")},
    ("MatMulNBits", 0): lambda site: iter([(-1, site.attribute("K"))]),
    ("Gemm", 0): _gemm,
    **{(op_type, 0): _like(2, 1, 2) for op_type in ("GRU", "LSTM", "RNN")},
    **dict.fromkeys([("GRU", 5), ("LSTM", 5), ("LSTM", 6), ("RNN", 5)], _recurrent_state),
    **{("GroupQueryAttention", position): _attention_cache for position in (3, 4)},
    **{("MultiHeadAttention", position): _attention_cache for position in (6, 7)},
    **{("Attention", position): _standard_attention_cache for position in (4, 5)},
}
"""What each operator needs of the shape of its input at a position."""

OPERATORS = frozenset(op_type for op_type, _ in SIZES)


def needed_sizes(survey: Survey) -> dict[str, int]:
    """Return the size of each free dimension on which the operators that always run agree."""
    found: defaultdict[str, set[int]] = defaultdict(set)
    for site in (site for sites in survey.sites.values() for site in sites if not site.is_in_branch):
        need = SIZES.get((site.op_type, site.position))
        for axis, size in need(site) if need else ():
            if isinstance(dim := site.size_along(site.position, axis), str) and isinstance(size, int):
                found[dim].add(size)
    return {dim: min(sizes) for dim, sizes in found.items() if len(sizes) == 1 and min(sizes) > 0}
