"""The pipeline, stage by stage."""

import time
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain
from typing import Any

from lar import Finding, GraphModel, Inference, Iteration, Option, Piece, Run, Trace, hookimpl, profile_pieces
from lar.tensors import Value
from lar_plugins.pipeline import schedule, summary
from lar_plugins.pipeline.company import check_company
from lar_plugins.pipeline.device import Loaded, Tally
from lar_plugins.pipeline.engines import find_devices, share_out
from lar_plugins.pipeline.flow import Flow
from lar_plugins.pipeline.plan import make_plan
from lar_plugins.pipeline.versions import Older, Versions

STATE = "--pipeline"


class Pipeline(Option):
    flavours = ("mdl",)
    is_local = True

    def __init__(self, count: int) -> None:
        self._count = count
        self._older: Older = {}
        """From a checkpoint."""
        self._versions: Versions | None = None
        self._tallies: list[Tally] = []

    @hookimpl(trylast=True)
    def lar_before_load(self, run: Run) -> None:
        check_company(run)
        self._devices = find_devices(run, self._count)
        self._group: int | None = run.flags["accumulate"] if run.flags.as_given("accumulate") else None
        run.pace.crew, run.pace.stages = "pipeline", self._count
        run.pace.profiler = partial(self._profile, run)

    # First, so that the others find each node's stage.
    @hookimpl(tryfirst=True)
    def lar_after_outspec(self, run: Run) -> None:
        assert isinstance(run.model, GraphModel)
        run.model.release()
        graph, engines = run.model.graph, share_out(run, self._devices)
        with run.timeline.span("model", "plan the pipeline"):
            self._plan = plan = make_plan(graph, self._count, run.carried, run.input_sets[0])
            self._pieces = [
                [
                    Piece(name, graph, *program, plan.survey.ports, engine)
                    for name, program in programs.items()
                ]
                for programs, engine in zip((stage.programs for stage in plan.stages), engines, strict=True)
            ]
        run.engine.threads = engines[0].threads
        run.report["pipeline"] = section = summary.describe_plan(plan, engines, self._group)
        run.console.show(*summary.render_plan(section))

    @hookimpl
    def lar_execute(self, run: Run) -> bool:
        turns = run.turns()
        if (index := next(turns, None)) is None:
            return True
        first = run.begin_iteration(index)
        # Only now, so that a check of the first inputs can release its session beforehand.
        loaded = self._load(run)
        schedule.warm_up(run, partial(self._open_flow, run, loaded), first)
        self._versions = versions = self._start_from(first.inputs)
        iterations = chain([first], schedule.begun(run, turns))
        names, limits = [port.name for port in run.model.signature.outputs], run.pace.limits
        with (
            self._open_flow(run, loaded, first.inputs) as flow,
            run.console.progress("running", run.iterations - index, limits.seconds) as advance,
        ):
            self._tallies = [device.tally for device in flow.devices]
            run.stopwatch.start(limits.seconds)
            for done in schedule.stream(flow, iterations, partial(self._flushes_after, run)):
                done.outputs = {name: done.outputs[name] for name in names}
                versions.add(done.outputs)
                was_stopped = run.stopped
                run.finish_iteration(done)
                advance()
                if run.stopped and not (was_stopped or run.interrupted):
                    break  # Its outputs failed a check, so those behind it must not count.
        return True

    @hookimpl
    def lar_save_state(self) -> Mapping[str, Any] | None:
        if not self._plan.trains or self._group or self._count == 1:
            return None
        return {STATE: self._versions.older() if self._versions else self._older}

    @hookimpl
    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        self._older = states.get(STATE, {})

    @hookimpl
    def lar_after_run(self, run: Run) -> None:
        self._versions = None
        if not run.latencies_ns:
            return
        section = run.report["pipeline"]
        for stage, tally in zip(section["stages"], self._tallies, strict=True):
            stage |= summary.describe_load(tally, run.stopwatch.wall_ns)
        run.console.show(*summary.render_load(section))

    def _flushes_after(self, run: Run, index: int) -> bool:
        """Before a checkpoint too, as the plugins' states must not have seen any later iteration."""
        return schedule.ends_group(index, self._group) or bool(
            run.pace.period and index % run.pace.period == 0
        )

    def _load(self, run: Run) -> dict[Piece, Inference]:
        run.model.release()
        with run.timeline.span("model", "load the stages"):
            start = time.perf_counter()
            loaded = {piece: piece.load() for piece in chain(*self._pieces)}
            run.model.load_ms = (time.perf_counter() - start) * 1e3
        for number, pieces in enumerate(self._pieces):
            if all(piece.ignores_device for piece in pieces) and not run.model.ignores_device:
                message = f"{self._devices[number].name} takes none of stage {number}, so that ran on the CPU"
                run.add_finding(Finding("pipeline", "warning", message))
        return loaded

    def _start_from(self, inputs: Mapping[str, Value]) -> Versions:
        return Versions(self._plan, inputs, self._older, is_stale=self._group is None)

    def _open_flow(self, run: Run, loaded: Mapping[Piece, Inference], inputs: Mapping[str, Value]) -> Flow:
        programs = [{piece.name: Loaded(piece, loaded[piece]) for piece in own} for own in self._pieces]
        return Flow(self._plan, programs, self._start_from(inputs), run.engine, partial(_whereabouts, run))

    def _profile(self, run: Run, input_sets: Iterable[Mapping[str, Value]], warmup: int) -> Trace:
        def drive(loaded: Mapping[Piece, Inference]) -> None:
            open_flow = partial(self._open_flow, run, loaded)
            schedule.replay(open_flow, input_sets, warmup, run.first_iteration, self._group)

        names = (f"device {number} ({device.name})" for number, device in enumerate(self._devices))
        return profile_pieces(dict(zip(names, self._pieces, strict=True)), drive, warmup)


def _whereabouts(run: Run, iteration: Iteration) -> str:
    return f"iteration {iteration.index}" + (
        f", on {run.feed.locate(iteration.index)[1]}" if run.feed else ""
    )
