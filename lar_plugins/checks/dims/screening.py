"""Clearing many free dimensions in the same runs, so that the check's time grows only with their number."""

import random
from collections.abc import Iterator, Sequence

from lar import FreeDim
from lar_plugins.checks.dims.axis import Axis, Pattern, usual_sizes
from lar_plugins.checks.dims.rules import AxisVerdict
from lar_plugins.checks.dims.trials import Sizes, SizeTrials

MIN_GROUP = 4
"""Fewer dimensions are judged one at a time."""


def clear_together(
    trials: SizeTrials, dims: Sequence[FreeDim], start: Sizes, table_lengths: Sequence[int]
) -> Iterator[AxisVerdict]:
    """Yield a verdict for each dimension that works at all its sizes while others vary too.

    A group in which anything fails is halved. The dimensions that are left have to be judged alone.
    """
    pending = _groups(dims)
    while pending:
        if len(group := pending.pop()) < MIN_GROUP:
            continue
        axes = [Axis(trials, [dim], start) for dim in group]
        if _all_work(trials, axes, start, table_lengths):
            yield from (AxisVerdict(axis, Pattern(1, 1, None)) for axis in axes)
        else:
            pending += group[: len(group) // 2], group[len(group) // 2 :]


def _groups(dims: Sequence[FreeDim]) -> list[list[FreeDim]]:
    """Return groups in which no two dimensions share an input, whose elements would multiply."""
    groups: list[tuple[set[str], list[FreeDim]]] = []
    for dim in dims:
        inputs = {name for name, _ in dim.places}
        if not (group := next((group for group in groups if group[0].isdisjoint(inputs)), None)):
            groups.append(group := (set(), []))
        group[0].update(inputs)
        group[1].append(dim)
    return [members for _, members in groups]


def _all_work(trials: SizeTrials, axes: Sequence[Axis], start: Sizes, table_lengths: Sequence[int]) -> bool:
    """Try each axis at each of its sizes. Their orders differ, so that two which must be equal fail."""
    shuffled = random.Random(0).sample
    orders = []
    for axis in axes:
        past_tables = () if axis.is_batch else (length + 1 for length in table_lengths)
        sizes = sorted({*usual_sizes(axis.size, is_batch=axis.is_batch), *past_tables} - {0})
        orders.append(shuffled(sizes, len(sizes)))
    for turn in range(max(map(len, orders))):
        chosen = {axis: order[turn % len(order)] for axis, order in zip(axes, orders, strict=True)}
        if not (outcome := trials.at({**start, **{axis.name: size for axis, size in chosen.items()}})).works:
            return False
        for axis, size in chosen.items():
            axis.outcomes[size] = outcome
    return True
