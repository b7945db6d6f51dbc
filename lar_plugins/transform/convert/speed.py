"""The converted model's speed against the original's."""

from collections.abc import Mapping, Sequence
from typing import Any

from lar import Model, Run, stats
from lar.tensors import Value
from lar.timing.race import Contender, Race
from lar_plugins.transform.convert.budget import TimeBudget

MAX_TURNS, SECONDS = 100, 1.0


def race(
    run: Run, original: Model, converted: Model, input_sets: Sequence[Mapping[str, Value]], budget: TimeBudget
) -> dict[str, Any] | None:
    """Race the two, and return the report's entry, or None if the budget has no time for that."""
    for infer in (original.inference(), converted.inference()):
        start = budget.now()
        infer(input_sets[0])
        if not budget.allows(2 * stats.MIN_SAMPLE * (budget.now() - start)):
            return None
    rules = Race(run.pace, MAX_TURNS, SECONDS, least_turns=stats.MIN_SAMPLE)
    standing = rules.run(Contender(converted, input_sets), Contender(original, input_sets))
    converted_ms, original_ms = standing.medians_ms
    return standing.as_json() | {"median_ms": converted_ms, "original_median_ms": original_ms}
