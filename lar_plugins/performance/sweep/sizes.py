"""Timing and checking one size in a run of its own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lar import Finding, LarError, Run, UsageError
from lar.experiment.reruns import run_again
from lar.flags import Trait
from lar.graph.passes import AppliedPass
from lar.timing.measure import measure
from lar_plugins import BUILT_INS
from lar_plugins.performance.sweep.axes import SweepAxis

_STORED_VALUES = ("expect",)
_OF_GENERATION = ("first_token_ms", "per_token_ms", "tokens_per_second", "cache_bytes")
_REWRITING_HOOKS = ("lar_rewrite", "lar_before_outspec")
_JUDGING_HOOKS = (
    *("lar_before_iteration", "lar_check_inputs", "lar_after_iteration", "lar_record_iteration"),
    *("lar_after_outspec", "lar_execute", "lar_add_results", "lar_run_job", "lar_after_run"),
)


@dataclass
class SizeResult:
    size: int
    point: dict[str, Any] | None = None
    """The size's timing, unless the run was cut short."""
    findings: Sequence[Finding] = ()
    error: LarError | None = None
    passes: Sequence[AppliedPass] | None = None
    plugins: Sequence[str] = ()
    """The plugins that had an option in its run."""

    @property
    def failed_checks(self) -> list[str]:
        return list(dict.fromkeys(found.check for found in self.findings if found.severity == "error"))


class SizeRunner:
    def __init__(self, run: Run, axis: SweepAxis) -> None:
        self._run, self._axis = run, axis
        outside = set(run.plugins.outside)
        built_in = {name for name, module in BUILT_INS.items() if module.startswith("lar_plugins.checks.")}
        # Nothing marks an outside plugin as a check, so any that sees the iterations is taken for one.
        self.checks = (built_in - outside) | (outside & _implementing(run, _JUDGING_HOOKS))
        self._plugins = self.checks | (outside & _implementing(run, _REWRITING_HOOKS))
        self._plugins |= {"serving", *([run.inputs.reader.plugin] if run.inputs.reader else [])}
        self.refusing: set[str] = set()
        """The plugins that cannot take part."""
        given = run.flags.given_for(self._plugins)
        self.of_one_size = [name for name in _STORED_VALUES if name in given and axis.counts_items]
        """The flags that were given, and cannot hold for every size."""

    def measure(self, size: int) -> SizeResult:
        run, begun = self._run, list[Run]()

        def take_the_pace(inner: Run) -> None:
            begun.append(inner)
            pace, own = run.pace, inner.pace
            own.iterations, own.warmup_iterations = pace.iterations, pace.warmup_iterations
            own.max_seconds, own.is_thorough, own.clock = pace.max_seconds, True, pace.clock

        flags = run.flags.setup_as_given() | run.flags.given_with(Trait.NUMBERS | Trait.SPEED)
        flags |= run.flags.given_for(self._plugins)
        for name in (*run.flags.given_for(self.refusing), *self.of_one_size):
            flags.pop(name, None)
        flags |= self._axis.at_size(size)
        result = SizeResult(size)
        try:
            run_again(run.model.path, flags, run.plugins.given, take_the_pace)
        except LarError as error:
            if isinstance(error, UsageError) and not begun and (refusing := self._refusing(error)):
                self._plugins -= refusing  # They need a flag that is not passed on.
                self.refusing |= refusing
                return self.measure(size)
            result.error = type(error)(error.message, *error.details)  # Without the run in its traceback.
        for inner in begun:
            result.findings = [replace(finding, repro_case=None) for finding in inner.findings]
            result.plugins = inner.plugins.with_options
            if result.error is None:
                result.passes = inner.model.applied_passes
                if inner.progress.latencies_ns and _has_own_end(inner):
                    result.point = self._point(size, inner)
                if "passed" not in inner.report.get("serving", ()):
                    # Without a limit, these are outcomes that the sweep's table shows, and no faults.
                    shown = ("overloaded", "too_few")
                    result.findings = [one for one in result.findings if one.data.get("kind") not in shown]
        return result

    def _point(self, size: int, inner: Run) -> dict[str, Any]:
        timing = measure(inner)
        point = {"size": size, **timing.as_json(), "items_per_second": None}
        if serving := inner.report.get("serving"):
            point["serving"] = serving
        if generation := inner.report.get("generation"):
            point |= {key: generation[key] for key in _OF_GENERATION}
            if rate := generation["tokens_per_second"]:
                point["tokens_per_step"] = rate * generation["per_token"]["mean_ms"] / 1e3
        elif self._axis.counts_items and timing.runs_per_second:
            point["items_per_second"] = timing.runs_per_second * size
        return point

    def _refusing(self, error: LarError) -> set[str]:
        """Return the plugins whose flags, though good in the main run, the error names."""
        run = self._run
        named = set(re.findall(r"--(\w+)", error.message)[:1])
        return {name for name in self._plugins if named & run.flags.given_for([name]).keys()}


def _has_own_end(run: Run) -> bool:
    """Return whether no check has cut a run short. A queue that keeps growing is a result."""
    errors = {finding.check for finding in run.findings if finding.severity == "error"}
    return not run.stopped or ("serving" in run.report and errors <= {"serving"})


def _implementing(run: Run, hooks: Sequence[str]) -> set[str]:
    impls = (impl for hook in hooks for impl in getattr(run.hook, hook).get_hookimpls())
    return {impl.plugin_name.rpartition("#")[0] for impl in impls}
