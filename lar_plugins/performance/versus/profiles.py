"""Profiling two engines in turn."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from lar import Model, ReferenceModel, Run, stats
from lar.profiles import Trace
from lar.tensors import Value
from lar.timing.race import OVERTIME_SECONDS
from lar_plugins.performance.versus.operators import Profiles

ROUNDS = 12
"""With so many, an interval can bear two rounds that were disturbed."""
MAX_RUNS, RUNS_MS, MAX_EVENTS = 8, 50, 20_000
"""The most runs of a round, the time that they may take, and the most calls of kernels in them."""


def compare_operators(run: Run, sides: Sequence[ReferenceModel], latency_ms: float) -> dict[str, Any]:
    """Return the report's keys on operators and fusions. Each round has fresh sessions, and so their luck."""
    clock, seconds = run.pace.clock, run.pace.thorough().limits.seconds
    room = min(MAX_RUNS, RUNS_MS / latency_ms, MAX_EVENTS / (run.model.facts().nodes + 2))
    profiles, start = Profiles(), clock.now()
    with run.console.progress("profiling both", ROUNDS, seconds) as advance:
        for number in range(ROUNDS):
            inputs, traces = run.inputs.sets[number % len(run.inputs.sets)], {}
            for side in sides[::-1] if number % 2 else sides:
                with side.blamed():
                    traces[side] = _profile(side.model, inputs, max(1, int(room)))
            profiles.add_round([traces[side] for side in sides])
            advance()
            # The rounds that make an interval possible may go into overtime.
            needed, spent = max(profiles.rounds + 1, stats.MIN_SAMPLE), clock.now() - start
            allowed = seconds * (OVERTIME_SECONDS if profiles.rounds < stats.MIN_SAMPLE else 1)
            if spent > seconds / 2 and spent / profiles.rounds * needed > allowed:
                break
    return {"profiled_rounds": profiles.rounds, **profiles.changes()}


def _profile(model: Model, inputs: Mapping[str, Value], runs: int) -> Trace:
    """Return the profile of a run, or that of a generation's last phase, as its time is that of a token."""
    if phases := model.profile_phases(inputs):
        return [*phases.values()][-1]
    return model.profile(itertools.repeat(inputs, 1 + runs), 1)
