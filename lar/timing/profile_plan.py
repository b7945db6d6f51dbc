"""Taking a profile, and keeping it small however many trips the model's loops take.

The engine holds 2 kB for each call of a kernel until its profile ends, and cannot be told to record less.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from lar import text
from lar.context.run import Run
from lar.errors import EngineError
from lar.models.mdl import GraphModel
from lar.profiling.trace import Trace
from lar.tensors import Value

if TYPE_CHECKING:
    from lar.graph import Scope

Inputs = Mapping[str, Value]

MAX_LOOPED_EVENTS = 64_000
"""The most events that the bodies of all loops may make, over all runs."""
SHORTENED_RUNS = 3
"""Once loops are cut short, one run warms up and two count. Together they take half of the events."""

ONE_RUN = "the profile rests on one run, so one slow call can distort it"


def take_profile(
    run: Run,
    sets: Sequence[Inputs],
    count: int,
    warmup: int,
    schedule: Callable[[int, int], Iterable[Inputs]],
) -> Trace:
    """Profile `count` runs on the sets in turn, after `warmup` on the first, or as many of those as fit.

    `schedule` is given the two numbers that are settled on, and yields the inputs of each run.
    """
    run.model.release()  # Or the weights are in memory twice.
    trips = _count_trips(run, [sets[0]] * warmup + [sets[turn % len(sets)] for turn in range(count)])
    spent = itertools.accumulate(map(_events, trips))
    room = sum(total <= MAX_LOOPED_EVENTS for total in spent) if trips else warmup + count
    if room >= warmup + count:
        trace = run.profile(schedule(count, warmup), warmup)
    elif room or not (shortened := _profile_shortened(run, sets[0], trips[0], count, warmup)):
        # The first set may be the dearest or the cheapest, so less warm-up is no room for more of the others.
        kept = min(warmup, room // 3)
        fitting = min(count, max(1, room - kept if len(set(map(_identity, sets))) == 1 else room - warmup))
        trace = run.profile(schedule(fitting, kept), kept)
        if fitting < count and not trace.gaps:
            covered = f"the profile covers the first {fitting:,} of {text.count(count, 'run')}"
            trace.gaps.append(f"{covered}: with the trips of its loops, more would take too much memory")
    else:
        trace = shortened
    if len(trace.runs) == 1:
        trace.caveats.append(ONE_RUN + (": raise --iter" if run.iterations == 1 else ""))
    return trace


def take_phases(run: Run) -> dict[str, Trace]:
    """Profile each phase of a run on the first inputs, by its label. Most models have none."""
    if not run.model.is_stepped:
        return {}
    with run.timeline.span("run", "profiled runs"):
        traces = run.model.profile_phases(run.inputs.sets[0])
    if run.feed or len(run.inputs.sets) > 1:
        for trace in traces.values():
            trace.gaps.append("the profile covers only the first inputs")
    return traces


def warnings_of(traces: Iterable[Trace]) -> list[str]:
    """Return each sentence on what the traces leave out, or on how to read them, once."""
    return list(dict.fromkeys(line for trace in traces for line in (*trace.gaps, *trace.caveats)))


def _count_trips(run: Run, runs: Sequence[Inputs]) -> list[dict[Scope, int]]:
    """Return the trips in each run until they are too many, or nothing if there is no loop to count."""
    model = run.model
    if run.executor.profiler or not isinstance(model, GraphModel):
        return []
    if not any(body.repeats for node in model.graph.nodes for body in node.bodies):
        return []
    from lar.timing.trips import TripCounter

    counter, known, trips, events = TripCounter(model), {}, [], 0.0
    try:
        for inputs in runs:
            if (key := _identity(inputs)) not in known:
                known[key] = counter.count(inputs)
            trips.append(known[key])
            if (events := events + _events(trips[-1])) > MAX_LOOPED_EVENTS:
                break
    except EngineError:  # The profile does not depend on it.
        return []
    finally:
        counter.release()
    return trips


def _profile_shortened(
    run: Run, inputs: Inputs, trips: Mapping[Scope, int], count: int, warmup: int
) -> Trace | None:
    """Profile a copy whose Loops end early. Return None if none can, or what follows needs all trips."""
    from lar.timing.trips import ADDED, LimitTrips, TripCounter

    if not (limits := _limits(trips)):
        return None
    with suppress(EngineError):
        copy = run.graph_model.derive(LimitTrips(limits))
        counter = TripCounter(copy)
        taken = {scope.owner.key: n for scope, n in counter.count(inputs).items() if scope.owner}
        counter.release()
        shares = {
            s.owner.key: n / taken[s.owner.key]
            for s, n in trips.items()
            if s.owner and taken.get(s.owner.key)
        }
        warmup = min(warmup, 1)
        trace = copy.profile([inputs] * (warmup + min(count, SHORTENED_RUNS - warmup)), warmup)
        for traced in filter(None, (*trace.runs, trace.first_run)):
            traced.calls[:] = [call for call in traced.calls if not call.name.startswith(ADDED)]
        for kernel, lineage in (trace.lineage or {}).items():
            for node in lineage.nodes[:1]:
                loops = [node, *(scope.owner for scope in reversed(node.scope.chain()))]
                trace.scales[kernel] = next((shares[n.key] for n in loops if n and n.key in shares), 1)
        names = {node.key: node.name for node in copy.graph.nodes}
        cut = text.listing(
            [f"{names[key]} after {text.count(limit, 'trip')}" for key, limit in limits.items()]
        )
        trace.gaps.append(
            f"to save memory, the profile covers {text.count(len(trace.runs), 'run')} on the first inputs "
            f"and ends {cut}; typical times are scaled up to all trips"
        )
        return trace
    return None


def _limits(trips: Mapping[Scope, int]) -> dict[str, int]:
    """Return the most trips for each Loop that has to end early, by halving the longest until all fit."""

    def outer(scope: Scope) -> list[Scope]:
        return [each for each in scope.chain()[:-1] if each in trips]

    # The trips for each time that the loop is entered.
    lengths = {s: n / max(1, trips[outer(s)[-1]] if outer(s) else 1) for s, n in trips.items()}
    limits: dict[Scope, int] = {}

    def left(scope: Scope) -> float:
        share = 1.0
        for each in (*outer(scope), scope):
            share *= limits[each] / lengths[each] if each in limits else 1
        return share * trips[scope]

    loops = [scope for scope in trips if scope.owner and scope.owner.op_type == "Loop"]
    while _events({scope: left(scope) for scope in trips}) > MAX_LOOPED_EVENTS / 2 / SHORTENED_RUNS:
        longest = max(loops, key=lambda scope: limits.get(scope, lengths[scope]), default=None)
        if longest is None or (length := limits.get(longest, lengths[longest])) < 2:
            return {}  # A Scan takes all of its input.
        limits[longest] = int(length / 2)
    return {scope.owner.key: limit for scope, limit in limits.items() if scope.owner}


def _events(trips: Mapping[Scope, float]) -> float:
    def once(scope: Scope) -> int:
        """Return the number of events of one pass through a scope.

        Running a subgraph is an event too. Of an If's branches, the larger counts.
        """
        nodes = [node for node in scope.nodes if node.op_type != "Constant"]
        branches = (max((once(b) for b in node.bodies if not b.repeats), default=0) for node in nodes)
        return 1 + len(nodes) + sum(branches)

    return sum(times * once(scope) for scope, times in trips.items())


def _identity(inputs: Inputs) -> tuple[int, ...]:
    return tuple(map(id, inputs.values()))
