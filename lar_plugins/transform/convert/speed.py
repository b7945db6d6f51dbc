"""The converted model's speed against the original's."""

from array import array
from collections.abc import Mapping, Sequence
from typing import Any

from lar import Model, Run, stats
from lar.tensors import Value
from lar.timing.measure import in_turn, time_once
from lar_plugins.transform.convert.budget import TimeBudget

MIN_TURNS, MAX_TURNS = 6, 100
SECONDS = 1.0
MIN_DIFFERENCE = 0.02
"""Two sessions of one model can differ this much, by where their memory lies."""


def race(
    run: Run, original: Model, converted: Model, input_sets: Sequence[Mapping[str, Value]], budget: TimeBudget
) -> dict[str, Any] | None:
    """Time them in turn, so that both meet the same machine. Return the report's entry, time allowing."""
    pace, infers = run.pace, (original.inference(), converted.inference())
    times = array("q"), array("q")
    for infer in infers:
        start = budget.now()
        infer(input_sets[0])
        if not budget.allows(2 * MIN_TURNS * (budget.now() - start)):
            return None
    deadline = pace.clock.now() + SECONDS
    for turn in range(MAX_TURNS):
        if turn >= MIN_TURNS and pace.clock.now() >= deadline:
            break
        for side in in_turn((0, 1), turn):
            times[side].append(time_once(pace, infers[side], input_sets[turn % len(input_sets)]))
    ratio = stats.paired_ratio(times[1], times[0])
    is_slower, is_faster = ratio.is_above(1 + MIN_DIFFERENCE), ratio.is_below(1 / (1 + MIN_DIFFERENCE))
    return {
        "verdict": "slower" if is_slower else "faster" if is_faster else "same",
        "ratio": ratio.value,
        "ratio_interval": ratio.interval,
        "median_ms": stats.quantile(times[1], 0.5) / 1e6,
        "original_median_ms": stats.quantile(times[0], 0.5) / 1e6,
    }
