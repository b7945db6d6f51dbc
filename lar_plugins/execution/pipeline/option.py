"""The pipeline, stage by stage."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

from lar import Executor, Finding, Iteration, Need, Option, Run, text
from lar.context.updates import UPDATE_INTERVAL
from lar.tensors import Value
from lar_plugins.execution.pipeline import result, schedule
from lar_plugins.execution.pipeline.assembly import Assembly, find_devices
from lar_plugins.execution.pipeline.device import Tally
from lar_plugins.execution.pipeline.flow import Versions
from lar_plugins.execution.pipeline.plan import make_plan

STATE = "--pipeline"


class Pipeline(Option, Executor):
    flavours = ("mdl",)
    executor_needs = (Need.ONE_PROCESS,)
    is_pipelined = True

    def __init__(self, count: int) -> None:
        self.stages = count
        self._versions: Versions | None = None
        self._tallies: list[Tally] = []
        self._open_flow: schedule.OpenFlow | None = None

    def lar_configure(self, run: Run) -> None:
        self._run, self.offers = run, [Need.ONE_PROCESS, Need.WEIGHT_UPDATES, Need.WHOLE_GRAPH]
        if run.flags["pipeline_devices"]:
            self.flag = "--pipeline_devices"
        else:
            self.offers.append(Need.ONE_DEVICE)
        run.executor = self

    def lar_before_load(self, run: Run) -> None:
        if outside := run.plugins.needing(Need.WHOLE_GRAPH):
            whole = f"the whole graph on {run.engine.device.name}"
            run.note(f"for {text.listing(outside, 9)}, lar uses {whole} and not the pipeline's stages")
        self._devices = find_devices(run, self.stages)

    def prepare(self) -> None:
        run, group = self._run, self._run.stash[UPDATE_INTERVAL]
        run.model.release()
        with run.timeline.span("model", "plan the pipeline"):
            plan = make_plan(run.graph_model.graph, self.stages, run.inputs.carried, run.inputs.sets[0])
            self._assembly = assembly = Assembly(run, run.graph_model.graph, plan, self._devices)
        if plan.node_costs.has_failed:
            run.note("the first inputs fail on the CPU, so the stages get equally many nodes, not equal work")
        lagging = [] if group else plan.stages[:-1]
        self._lags = {key: stage.max_stash - 1 for stage in lagging for key in stage.weights}
        run.engine.threads, self.profiler = assembly.engines[0].threads, assembly.profile
        if run.flags["pipeline_devices"]:
            run.conditions |= {
                "device": ",".join(device.name for device in self._devices),
                "providers": list(dict.fromkeys(device.provider for device in self._devices)),
            }
        run.add_result(result.describe_plan(result.plan_as_json(plan, assembly.engines, group)))

        # The weights are among the inputs that a check looks at.
        self._is_stepwise = plan.trains and run.plugins.checks_inputs
        if self._is_stepwise:
            run.note("a check needs each step's weights, so micro-batches go through the pipeline one by one")

    def supply(self, iteration: Iteration) -> None:
        if self._is_stepwise and self._versions:
            iteration.inputs.update(self._versions.next_weights())

    def load(self, inputs: Mapping[str, Value]) -> None:
        self._open_flow = self._assembly.load()

    def warm_up(self, trial: Iteration) -> None:
        assert self._open_flow
        schedule.run_alone(self._open_flow, trial)

    def execute(self, iterations: Iterator[Iteration], finish: Callable[[Iteration], None]) -> None:
        assert self._open_flow
        first = next(iterations)
        # The sessions live as long as the flow, and no longer.
        flow, self._open_flow = self._open_flow(first.inputs), None
        iterations = chain(iter([first]), iterations)
        del first
        with flow:
            self._versions, self._tallies = flow.versions, [device.tally for device in flow.devices]
            schedule.run_through(self._run, flow, iterations, finish, is_stepwise=self._is_stepwise)

    def lar_save_state(self) -> Mapping[str, Any] | None:
        if not self._lags:
            return None
        return {STATE: self._versions.older() if self._versions else self._assembly.older}

    def lar_restore_state(self, run: Run, states: Mapping[str, Any]) -> None:
        self._assembly.older = older = states.get(STATE, {})
        if older and {key: len(values) for key, values in older.items()} != self._lags:
            message = (
                "the checkpoint is from another pipeline, so the result will differ from an unbroken run's"
            )
            run.add_finding(Finding("pipeline", "warning", message))

    def lar_add_results(self, run: Run) -> None:
        if not run.progress.latencies_ns:
            return
        data = run.report["pipeline"]
        for stage, tally in zip(data["stages"], self._tallies, strict=True):
            stage |= result.load_as_json(tally, run.progress.stopwatch.wall_ns)
        run.add_result(result.describe_load(data))
