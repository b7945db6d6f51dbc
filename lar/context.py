"""What hooks are given: the run, and one iteration of it."""

import time
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pluggy

from lar import text
from lar.console import Console
from lar.engine import Engine, Inference
from lar.files.destinations import Destinations
from lar.flags import Flags
from lar.models.base import Model
from lar.pace import Pace, Stopwatch
from lar.report import Finding, describe_environment
from lar.tensors import Tolerance, Value
from lar.timeline import Timeline


@dataclass(slots=True, eq=False)
class Iteration:
    index: int
    inputs: dict[str, Value]
    """This iteration's own dict. lar's arrays in it are shared and read-only: replace, do not write."""
    outputs: dict[str, Value] = field(default_factory=dict)
    start_ns: int = 0
    latency_ns: int = 0


class Run:
    """The state that the runner and the plugins share."""

    def __init__(
        self,
        model: Model,
        flags: Flags,
        hook: pluggy.HookRelay,
        console: Console,
        timeline: Timeline,
        destinations: Destinations,
    ) -> None:
        self.model = model
        self.flags = flags
        self.console = console
        self.timeline = timeline
        self.engine = Engine(verbose=console.verbose)
        self.cleanup = ExitStack()
        """Unwound when the run ends, however it ends."""
        self.report: dict[str, Any] = {}
        """Each option puts its results here, as plain data under its own name."""
        self.findings: list[Finding] = []
        self.notes: list[str] = []
        self.input_sets: list[dict[str, Value]] = [{}]
        """The iterations take these in turn."""
        self.pace = Pace()
        self.stopwatch = Stopwatch()
        self.warmup_latencies_ns = array("q")
        self.latencies_ns = array("q")
        self.stopped = False
        """Set by a failed check or by any plugin: no further iteration begins."""
        self.interrupted = False
        self.goes_on = False
        """Whether a failed check is only reported: the run goes on, and exits with 0."""
        self.tolerance = Tolerance()
        """For every check that compares values."""

        self._hook, self._destinations = hook, destinations
        # Calling a hook that nobody implements costs as much as running a tiny model.
        self._before = hook.lar_before_iteration if hook.lar_before_iteration.get_hookimpls() else None
        self._after = hook.lar_after_iteration if hook.lar_after_iteration.get_hookimpls() else None

    @property
    def iterations(self) -> int:
        """As many as were requested, or else the default, raised to take in every input set."""
        return self.pace.iterations or max(self.pace.limits.iterations, len(self.input_sets))

    def turns(self) -> Iterator[int]:
        """The index of each iteration, until the run is stopped or its time is over.

        Time is not over before each input set has had a turn, which the checks rely on.
        """
        for index in range(self.iterations):
            if self.stopped or (
                index >= len(self.input_sets) and time.perf_counter() >= self.stopwatch.deadline
            ):
                return
            yield index

    def warm_up(self, inputs: Mapping[str, Value]) -> Inference:
        """Return the function to time, ready, and start the stopwatch."""
        infer, limits = self.model.inference(), self.pace.limits
        with (
            self.timeline.span("run", "warm-up"),
            self.console.progress("warming up", limits.warmup_iterations) as advance,
        ):
            for _ in self.pace.turns(limits.warmup_iterations):
                start = time.perf_counter_ns()
                infer(inputs)
                self.warmup_latencies_ns.append(time.perf_counter_ns() - start)
                advance()
        if limits.warmup_iterations:
            self.pace.pause()
        self.stopwatch.start(limits.seconds)
        return infer

    def begin_iteration(self, index: int) -> Iteration:
        iteration = Iteration(index, self.input_sets[index % len(self.input_sets)].copy())
        if self._before:
            self._before(run=self, iteration=iteration)
        return iteration

    def finish_iteration(self, iteration: Iteration) -> None:
        self.latencies_ns.append(iteration.latency_ns)
        if self._after:
            self._after(run=self, iteration=iteration)

    def add_finding(self, finding: Finding, *, show: bool = True) -> None:
        self.findings.append(finding)
        is_error = finding.severity == "error"
        self.stopped |= is_error and not self.goes_on
        if show:
            (self.console.show if is_error else self.console.log)(*finding.lines())

    def warn_of_skipped(self, check: str, skipped: Iterable[tuple[str, str]]) -> None:
        """A warning for each reason among pairs of a tensor's label and why the check skipped it."""
        by_reason: dict[str, list[str]] = {}
        for label, reason in skipped:
            by_reason.setdefault(reason, []).append(label)
        for reason, labels in by_reason.items():
            what = f"{text.count(len(labels), 'tensor')} ({reason}): {text.listing(labels)}"
            self.add_finding(Finding(check, "warning", f"the {check} check skipped {what}"))

    def note(self, line: str) -> None:
        """Tell the user of a choice that was made for them."""
        self.notes.append(line)
        self.console.log(f"note: {line}")

    def open_model(self, path: Path) -> Model:
        """A second model, in the flavour that suits it, not yet loaded. It is closed when the run ends."""
        model: Model = self._hook.lar_open_model(path=path, flags=self.flags)
        self.cleanup.callback(model.close)
        if path == self.model.path:
            model.data_path = self.model.data_path
        return model

    def environment(self) -> dict[str, Any]:
        """The machine and the settings, as the report has them."""
        return describe_environment(self.engine)

    def protect(self, path: Path) -> None:
        """Refuse the run if one of its flags would write over this file."""
        self._destinations.protect(path)
