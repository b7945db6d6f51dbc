"""The sweep, stage by stage.

The sizes come before the main run, which then takes the first size that failed, or else the first of all.
So the options that serve the main run alone, such as --repro and --html, show the failure. Of a setting,
the main run has the least size.
"""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

from lar import EngineError, Finding, LarError, Need, Option, Run, UsageError, hookimpl, text
from lar.experiment.reruns import compare_passes
from lar_plugins.performance.sweep.axes import SweepAxis, find_axis, setting_flags
from lar_plugins.performance.sweep.result import describe
from lar_plugins.performance.sweep.sizes import SizeResult, SizeRunner


class Sweep(Option):
    executor_needs = (Need.ONE_PROCESS, Need.ONE_SESSION)

    def __init__(self, name: str, sizes: Sequence[int]) -> None:
        self._name, self._sizes = name, sizes
        self._results: list[SizeResult] = []
        self._main_size = min(sizes)
        self._is_shown = False
        self._data: dict[str, Any] = {"name": name, "sizes": sizes, "points": [], "failed": [], "checks": []}

    @hookimpl(wrapper=True)
    def lar_configure(self, run: Run) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except UsageError as error:
            # The user gave no such flag, but the sweep did.
            if any(f"--{flag}" in error.message for flag in setting_flags(run.flags, run.hook)):
                raise self._at(self._main_size, error) from error
            raise

    def lar_after_load(self, run: Run) -> None:
        axis = find_axis(run.flags, run.hook, run.model.signature.inputs)
        if run.feed and axis.counts_items:
            raise UsageError(
                f"--sweep {self._name} sets the size of the inputs, so it excludes a feed",
                "A sweep over callers, threads or rate takes one.",
            )
        run.model.release()
        runner = SizeRunner(run, axis)
        run.report["sweep"] = self._data
        try:
            with run.console.progress("sweeping", len(self._sizes)) as advance:
                for size in self._sizes:
                    self._record(runner.measure(size))
                    run.pace.pause()
                    advance()
            if all(r.error and not isinstance(r.error, EngineError) for r in self._results):
                self._raise_first_error()
        except LarError:
            self._conclude(run)
            raise
        run.cleanup.callback(self._show, run)
        self._tell_of_coverage(run, runner)
        if axis.counts_items:
            self._size_main_run(run, axis)
        self._data["main_size"] = self._main_size
        run.note(f"the main run takes {self._name}={self._main_size}")

    def lar_after_outspec(self, run: Run) -> None:
        for result in self._results:
            try:
                if result.passes is not None:
                    compare_passes(run.model.applied_passes, result.passes)
            except LarError as error:
                self._is_shown = True  # The figures are of another model.
                raise self._at(result.size, error) from error

    @hookimpl(wrapper=True)
    def lar_execute(self, run: Run) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except LarError as error:
            self._conclude(run)
            error.message = self._at(self._main_size, error).message
            raise

    # Last, as a size's failure would stop the other jobs.
    @hookimpl(trylast=True)
    def lar_run_job(self, run: Run) -> None:
        self._conclude(run)

    # Around the other plugins, so that a size's error does not cost their files.
    @hookimpl(wrapper=True)
    def lar_after_run(self, run: Run) -> Generator[None, Any, Any]:
        results = yield
        if not run.interrupted:
            self._raise_first_error()
        return results

    def _record(self, result: SizeResult) -> None:
        self._results.append(result)
        error = result.error
        if result.point:
            self._data["points"].append(result.point)
        if error or result.failed_checks:
            reason = error.message if error else f"{text.listing(result.failed_checks)} check failed"
            entry = {"reason": reason, "checks": result.failed_checks, "error": error and str(error)}
            self._data["failed"].append({"size": result.size, **entry})

    def _tell_of_coverage(self, run: Run, runner: SizeRunner) -> None:
        plugins, present = run.plugins, {name for result in self._results for name in result.plugins}
        named = [name for name in plugins.with_options if name in plugins.flag_of]
        checks = (name for name in named if name in present and name in runner.checks)
        partial = {f"--{flag}" for flag in runner.of_one_size}
        self._data["checks"] = [flag for flag in map(plugins.label, checks) if flag not in partial]
        for label in map(plugins.label, sorted(runner.refusing)):
            message = f"the sweep's runs are without {label}, which needs a flag of the main run's"
            run.warn_of_gap("sweep", message)
        for flag in runner.of_one_size:
            message = f"--{flag} has the values of one size, so it checks the main run and no other size"
            run.warn_of_gap("sweep", message)
        absent = (plugins.label(name) for name in named if name not in present | runner.refusing)
        own = {label for label, option in plugins.options if option is self}
        if others := [flag for flag in absent if flag not in own and flag not in partial]:
            run.note(f"the sweep's runs are without {text.listing(others)}, which the main run alone has")

    def _size_main_run(self, run: Run, axis: SweepAxis) -> None:
        usable = [r for r in self._results if r.error is None or isinstance(r.error, EngineError)]
        chosen = next((result for result in usable if result.error or result.failed_checks), usable[0])
        self._main_size = chosen.size
        axis.assign(run.flags, chosen.size)

    def _conclude(self, run: Run) -> None:
        """Add the sizes' findings that the main run has not made itself, and show the table."""
        made = {(found.check, found.message) for found in run.findings}
        failed = {found.check for found in run.findings if found.severity == "error"}
        for result in self._results:
            for found in result.findings:
                if found.severity == "error":
                    is_new = not (result.size == self._main_size and found.check in failed)
                else:
                    is_new = (found.check, found.message) not in made
                if is_new:
                    made.add((found.check, found.message))
                    run.add_finding(self._placed(found, result.size))
        self._show(run)

    def _placed(self, finding: Finding, size: int) -> Finding:
        details = [*finding.details, f"That was at {self._name}={size} of the sweep."]
        return replace(finding, details=details, data={**finding.data, "sweep_size": size})

    def _show(self, run: Run) -> None:
        if not self._is_shown and any(result.point or result.findings for result in self._results):
            run.add_result(describe(self._data))
        self._is_shown = True

    def _raise_first_error(self) -> None:
        for result in self._results:
            if result.error:
                raise self._at(result.size, result.error)

    def _at(self, size: int, error: LarError) -> LarError:
        return type(error)(f"--sweep {self._name}={size}: {error.message}", *error.details)
