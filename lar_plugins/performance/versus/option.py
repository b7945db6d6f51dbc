"""Racing the model against a reference."""

import numpy as np

from lar import (
    EngineError,
    Finding,
    Iteration,
    Need,
    Option,
    ReferenceModel,
    Result,
    Run,
    UsageError,
    Verdict,
    stats,
)
from lar.references.named import NamedReference
from lar.references.other_engine import in_own_process
from lar.runner.failure import EngineFailure
from lar.timing.race import Contender, Race, Standing, is_within
from lar.timing.starvation import watch_cpu
from lar_plugins.performance.versus.result import describe


class Versus(Option):
    executor_needs = (Need.ONE_PROCESS, Need.ONE_SESSION)

    def lar_before_load(self, run: Run) -> None:
        self._other = NamedReference(run, "versus")

    def lar_before_compile(self, run: Run) -> None:
        engine = None
        if self._other.other_engine:
            if run.engine.device_io:
                raise UsageError(
                    "--device_io cannot keep tensors on the device of another environment's engine"
                )
            engine = in_own_process(run)
        self._sides = [ReferenceModel(run, engine=engine, label=f"--versus {run.model.path}"), self._other]
        for side in self._sides:
            side.model.stops = False  # Or one side of a generation might have no step to time.
            side.load()
            side.feed(run.inputs.sets[0])

    def lar_run_job(self, run: Run) -> None:
        if run.stopped:
            verdict = None if run.pace.max_regression is None else Verdict.STOPPED
            run.add_result(Result("versus", "Versus", "the run ended before the race", verdict=verdict))
            return
        run.model.release()
        run.pace.pause()
        try:
            self._report(run, self._race(run))
        except EngineError as error:
            if not self._other.other_engine:
                raise
            from lar.comparison.refusals import refusal_by

            if not (
                finding := refusal_by(
                    run, "versus", self._other, Iteration(0, dict(run.inputs.sets[0])), error
                )
            ):
                raise
            summary = "only one of the engines runs the model"
            run.add_result(Result("versus", "Versus", summary, verdict=Verdict.FAILED, findings=[finding]))

    def lar_after_engine_error(self, run: Run, failure: EngineFailure | None) -> None:
        if failure and self._other.other_engine:
            from lar.comparison.refusals import warn_if_only_lars_fails

            warn_if_only_lars_fails(run, "versus", self._other, failure)

    def _report(self, run: Run, standing: Standing) -> None:
        sides = self._sides
        data = {"path": run.flags["versus"], **standing.as_json()}
        for key, times, side, rival in zip(("model", "other"), standing, sides, sides[::-1], strict=True):
            figures = stats.summarize(times)
            data[key] = figures | {"label": _label(side, rival), "engine": side.describe_engine()}
            if "generation" in run.report and run.report["generation"]["max_new_tokens"] > 1:
                rows = len(np.asarray(next(iter(run.inputs.sets[0].values()))))
                data[key]["tokens_per_second"] = rows * 1e3 / figures["median_ms"]
        if other := self._other.other_engine:
            from lar_plugins.performance.versus.profiles import compare_operators

            data["model"]["label"] = _engine_label(other.beside_own()["model"], *sides)
            data["other"]["label"] = f"{_engine_label(other.name, *sides[::-1])} of {self._other.spec}"
            data |= compare_operators(run, sides, max(standing.medians_ms))
        if self._other.model.ignores_device:
            message = f"{data['other']['label']} ran on the CPU, as the device takes no node"
            run.warn_of_gap("versus", message)
        if (allowed := run.pace.max_regression) is not None:
            data |= {"max_regression_percent": allowed, "passed": _judge(run, standing.ratio, allowed)}
        run.add_result(describe(data))

    def _race(self, run: Run) -> Standing:
        pace, sets = run.pace.thorough(), run.inputs.sets
        turns = pace.iterations or pace.limits.iterations // pace.callers
        limit = None if pace.max_regression is None else 1 + pace.max_regression / 100
        race = Race(pace, turns, pace.limits.seconds, reloads=True, limit=limit)
        ours, theirs = (Contender(side.model, [*map(side.feed, sets)], side.blamed) for side in self._sides)
        with (
            run.console.progress("timing both", race.turns, race.seconds) as advance,
            watch_cpu(run, "versus"),
        ):
            standing = race.run(ours, theirs, advance)
        for side in self._sides:
            side.model.release()
        return standing


def _judge(run: Run, change: stats.Estimate, allowed: float) -> bool | None:
    """Return whether the model is within the allowed slowdown, or None if noise leaves that open."""
    passed, other = is_within(change, 1 + allowed / 100), run.flags["versus"]
    if passed is None:
        question = f"whether it is over {allowed:g}% slower than {other}"
        run.warn_of_gap("versus", f"noise leaves open {question}: raise --iter and --max_time")
    elif not passed:
        message = f"{change.value - 1:.1%} slower than {other}, and {allowed:g}% is allowed"
        run.add_finding(Finding("versus", "error", message))
    return passed


def _label(side: ReferenceModel, rival: ReferenceModel) -> str:
    """Return a side's file, with the settings in which it differs from its rival."""
    path, theirs = side.model.path, rival.describe_engine()
    own = {key: value for key, value in side.describe_engine().items() if value != theirs.get(key)}
    label = path.name if path == rival.model.path else str(path)
    if own.get("flavour", "mdl") != "mdl":
        label += f" as {own['flavour']}"
    if "device" in own:
        label += f" on {own['device']}"
    if "opt_level" in own and "opt_level" in theirs:
        label += f" at --opt_level {own['opt_level']}"
    if own.get("provider_options") and "device" not in own:
        label += f" with {', '.join(map('='.join, own['provider_options'].items()))}"
    return label


def _engine_label(name: str, side: ReferenceModel, rival: ReferenceModel) -> str:
    return name + _label(side, rival).removeprefix(side.model.path.name)
