"""Looking for all causes, after the timing is over. Nothing here may fail a run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lar.context.run import Run
from lar.experiment.drafts import weight_bytes
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.profiling.operators import tabulate_operators
from lar.profiling.trace import Trace
from lar.remedies.causes.bounds import bounds_of
from lar.remedies.causes.denormals import denormals
from lar.remedies.causes.fallback import fallback
from lar.remedies.causes.padding import padding
from lar.remedies.causes.threads import too_many_threads
from lar.remedies.causes.timed_model import Cause, Inputs, TimedModel
from lar.timing.layers import Entry, for_one_run
from lar.timing.profile_plan import take_profile

OUTSIDE_THE_GRAPH = (fallback, too_many_threads, padding, denormals)
MAX_NODES, MAX_WEIGHT_BYTES = 4000, 600 * 10**6
PROFILED_RUNS = 3


def diagnose(timed: TimedModel, *, in_graph: bool = True) -> dict[str, Any]:
    """Return the report's entries `causes`, `causes_complete` and `bounds`."""
    run, causes, bounds, is_complete = timed.run, list[Cause](), None, True
    is_plain = not (run.stopped or run.model.mode_flag or run.executor.profiler)
    if is_plain and timed.input_sets and not (timed.is_brief and in_graph):
        with run.timeline.span("run", "causes"), run.console.progress("looking for causes", 0):
            with _never_failing(run):
                bounds = bounds_of(timed.operators, run.engine)
            for find in () if timed.is_brief else OUTSIDE_THE_GRAPH:
                with _never_failing(run):
                    causes += find(timed)
            is_complete = not in_graph
            is_crowded = any(cause.name == "threads" for cause in causes)  # That distorts the profile.
            with _never_failing(run):
                if in_graph and not is_crowded and isinstance(run.model, GraphModel) and _is_small(run.model):
                    from lar.remedies.causes.in_graph import causes_in_graph

                    found, is_complete = causes_in_graph(timed, run.model)
                    causes += found
    causes.sort(key=lambda cause: -cause.percent)
    return {"causes": [cause.as_json() for cause in causes], "causes_complete": is_complete, "bounds": bounds}


def diagnose_result(run: Run, model: Model, input_sets: Sequence[Inputs]) -> dict[str, Any]:
    """Profile a model that the remedies are done with, and return the entries on what is left."""
    operators: Sequence[Entry] = []
    with _never_failing(run):
        trace = _brief_profile(run, model, input_sets[0])
        operators = for_one_run(tabulate_operators(trace), max(1, len(trace.runs)), trace.scales)
    return diagnose(TimedModel(run, input_sets, operators), in_graph=False)


def _brief_profile(run: Run, model: Model, inputs: Inputs) -> Trace:
    if model.is_stepped:
        return [*model.profile_phases(inputs).values()][-1]
    if model is run.model:
        return take_profile(run, [inputs], PROFILED_RUNS, 1, lambda count, warm: [inputs] * (warm + count))
    assert isinstance(model, GraphModel)
    if any(body.repeats for node in model.graph.nodes for body in node.bodies):
        return Trace([])  # The events of all trips might not fit into memory.
    return model.profile([inputs] * (1 + PROFILED_RUNS), 1)


def _is_small(model: GraphModel) -> bool:
    return len(model.graph.nodes) <= MAX_NODES and weight_bytes(model.graph.proto) <= MAX_WEIGHT_BYTES


@contextmanager
def _never_failing(run: Run) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        run.console.debug(f"looking for causes failed with {error!r}")
