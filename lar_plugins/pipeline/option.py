"""The pipeline, stage by stage."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from lar import Finding, Iteration, Option, Run, hookimpl
from lar_plugins.pipeline import schedule, summary
from lar_plugins.pipeline.assembly import Assembly
from lar_plugins.pipeline.company import check_company
from lar_plugins.pipeline.device import Tally
from lar_plugins.pipeline.engines import find_devices
from lar_plugins.pipeline.plan import make_plan
from lar_plugins.pipeline.versions import Versions

STATE = "--pipeline"


class Pipeline(Option):
    flavours = ("mdl",)
    is_local = True

    def __init__(self, count: int) -> None:
        self._count = count
        self._versions: Versions | None = None
        self._tallies: list[Tally] = []

    @hookimpl(trylast=True)
    def lar_before_load(self, run: Run) -> None:
        check_company(run)
        self._devices = find_devices(run, self._count)
        run.pace.crew, run.pace.stages = "pipeline", self._count

    # First, so that the others find each node's stage.
    @hookimpl(tryfirst=True)
    def lar_after_outspec(self, run: Run) -> None:
        run.model.release()
        with run.timeline.span("model", "plan the pipeline"):
            plan = make_plan(run.graph_model.graph, self._count, run.carried, run.input_sets[0])
            self._assembly = assembly = Assembly(run, run.graph_model.graph, plan, self._devices)
        if plan.survey.has_failed:
            run.note("the first inputs fail on the CPU, so the stages are even in nodes and not in work")
        lagging = [] if run.flags.get("accumulate") else plan.stages[:-1]
        self._lags = {key: stage.max_stash - 1 for stage in lagging for key in stage.weights}
        run.engine.threads, run.pace.profiler = assembly.engines[0].threads, assembly.profile
        if run.flags["pipeline_devices"]:
            run.conditions["device"] = ",".join(device.name for device in self._devices)
            run.conditions["providers"] = list(dict.fromkeys(device.provider for device in self._devices))
        run.report["pipeline"] = summary.describe_plan(plan, assembly.engines, run.flags.get("accumulate"))
        run.console.show(*summary.render_plan(run.report["pipeline"]))
        # A check is what looks last at an iteration's inputs. The weights are among them.
        checks = [impl for impl in run.hook.lar_before_iteration.get_hookimpls() if impl.trylast]
        self._is_stepwise = plan.trains and bool(checks)
        if self._is_stepwise:
            run.note("a check needs each step's weights, so micro-batches go through the pipeline one by one")

    @hookimpl(tryfirst=True)
    def lar_before_iteration(self, iteration: Iteration) -> None:
        if self._is_stepwise and self._versions:
            iteration.inputs.update(self._versions.next_weights())

    @hookimpl
    def lar_execute(self, run: Run) -> bool:
        iterations = schedule.begun(run)
        if (first := next(iterations, None)) is None:
            return True
        # Only now, so that a check of the first inputs can release its session beforehand.
        open_flow = self._assembly.load()
        schedule.warm_up(run, open_flow, first)
        with open_flow(first.inputs) as flow:
            self._versions, self._tallies = flow.versions, [device.tally for device in flow.devices]
            # Nothing may hold on to the first iteration, whose outputs can be a whole copy of the weights.
            iterations = chain(iter([first]), iterations)
            del first
            schedule.timed(run, flow, iterations, is_stepwise=self._is_stepwise)
        return True

    @hookimpl
    def lar_save_state(self) -> Mapping[str, Any] | None:
        if not self._lags:
            return None
        return {STATE: self._versions.older() if self._versions else self._assembly.older}

    @hookimpl
    def lar_restore_state(self, run: Run, states: Mapping[str, Any]) -> None:
        self._assembly.older = older = states.get(STATE, {})
        if older and {key: len(values) for key, values in older.items()} != self._lags:
            message = (
                "the checkpoint is from another pipeline, so the result will differ from an unbroken run's"
            )
            run.add_finding(Finding("pipeline", "warning", message))

    @hookimpl
    def lar_after_run(self, run: Run) -> None:
        if not run.latencies_ns:
            return
        section = run.report["pipeline"]
        for stage, tally in zip(section["stages"], self._tallies, strict=True):
            stage |= summary.describe_load(tally, run.stopwatch.wall_ns)
        run.console.show(*summary.render_load(section))
