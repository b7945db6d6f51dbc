"""Dimensions that work only at the same size."""

import itertools
from collections.abc import Iterator, Sequence

from lar import FreeDim, text
from lar.inputs import names
from lar_plugins.checks.dims.axis import Axis
from lar_plugins.checks.dims.rules import AxisVerdict, RuleJudge, SizeFault
from lar_plugins.checks.dims.trials import SizeTrials

MAX_PARTNERS = 6


def judge_tied(
    trials: SizeTrials, judge: RuleJudge, alone: AxisVerdict, others: Sequence[FreeDim]
) -> AxisVerdict | None:
    """Return the verdict on a dimension that has failed alone, if it does better along with some others."""
    (first,), start = alone.axis.dims, alone.axis.start
    assert alone.fault
    for partners in _candidates(alone.axis, others):
        axis = Axis(trials, [first, *partners], start)
        nearest = sorted(alone.axis.breaking, key=lambda size: (size < first.size, size))
        cured = list(itertools.islice((size for size in nearest if size > 1 and axis.works(size)), 2))
        if len(cured) < 2:
            continue
        # A partner is innocent if it may differ. A size of 1 would not tell, as that is broadcast.
        size, other = cured
        needed = [dim for dim in partners if not trials.at(axis.sizes_with(size) | {dim.name: other}).works]
        if not needed:
            continue
        tied = judge.judge(Axis(trials, [first, *needed], start))
        if _may_be_one(first, needed):
            return tied
        what = f"works only where it equals {text.listing([dim.name for dim in needed])}"
        return tied._replace(fault=SizeFault(what, alone.fault.outcome, None))
    return None


def _candidates(axis: Axis, others: Sequence[FreeDim]) -> Iterator[Sequence[FreeDim]]:
    """Yield groups of dimensions that this one may have to equal, the likeliest first."""
    (first,), start = axis.dims, axis.start
    apart = [dim for dim in others if _inputs(dim).isdisjoint(_inputs(first))]
    by_axis: dict[int, list[FreeDim]] = {first.places[0][1]: []}
    for dim in apart:
        by_axis.setdefault(dim.places[0][1], []).append(dim)
    groups = list(by_axis.values())
    # A recurrent state has the batch second, beside other inputs that have it first.
    groups += [groups[0] + group for group in groups[1:] if groups[0]]
    equal = sorted(others, key=lambda dim: start[dim.name] != start[first.name])
    groups += [[dim] for dim in equal[:MAX_PARTNERS]]
    yield from (group for number, group in enumerate(groups) if group and group not in groups[:number])


def _may_be_one(first: FreeDim, partners: Sequence[FreeDim]) -> bool:
    """Return whether the declarations leave room for these dimensions to be the same."""
    if any(not _inputs(dim).isdisjoint(_inputs(first)) for dim in partners):
        return False
    named = [dim for dim in (first, *partners) if dim.is_named]
    # A mask has the sizes of what it describes, whatever they are called.
    claims = [dim for dim in named if not all(map(_describes_tokens, _inputs(dim)))]
    return len(claims) < 2 or all(names.is_batch(dim.name) for dim in claims)


def _describes_tokens(name: str) -> bool:
    return names.is_mask(name) or names.is_token_types(name) or names.is_positions(name)


def _inputs(dim: FreeDim) -> set[str]:
    return {name for name, _ in dim.places}
