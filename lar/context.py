"""What hooks are given: the run, and one iteration of it."""

import time
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from lar import text
from lar.console import Console
from lar.engine import Engine, Inference
from lar.errors import EngineError, UsageError
from lar.feed import Feed
from lar.files.destinations import Destinations
from lar.flags import Flags
from lar.hookspecs import Option
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.pace import Pace, Stopwatch
from lar.report import Finding, describe_machine
from lar.tensors import Tolerance, Value
from lar.timeline import Timeline

if TYPE_CHECKING:
    from lar.graph import Tensor


@dataclass(slots=True, eq=False)
class Iteration:
    """One run of the model: its inputs and, once it is over, its outputs and its latency."""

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
        self.hook = hook
        """For calling the other plugins."""
        self.console = console
        self.timeline = timeline
        self.engine = Engine(verbose=console.verbose)
        self.cleanup = ExitStack()
        """Unwound when the run ends, however it ends."""
        self.report: dict[str, Any] = {}
        """Each option puts its results here, as plain data under its own name."""
        self.conditions: dict[str, Any] = {}
        """Entries of the report's `environment` that an option knows better."""
        self.findings: list[Finding] = []
        self.notes: list[str] = []
        self.input_sets: list[dict[str, Value]] = [{}]
        """The iterations take these in turn."""
        self.origins: dict[str, str] = {}
        """Where the inputs that plugins supplied are from."""
        self.feed: Feed | None = None
        """Its first values are in `input_sets` too."""
        self.carried: dict[str, str] = {}
        """For each input that takes the last iteration's output, that output."""
        self.carried_values: dict[str, Value] = {}
        """What the last finished iteration left for those inputs. Before the first, `input_sets` has them."""
        self.guides: dict[str, Callable[[Mapping[str, Value]], tuple[tuple[int, ...], int | None]]] = {}
        """For an input to generate from those before it: its shape and, for labels, the number of classes."""
        self.identity: dict[str, Any] = {}
        """Settings that a resumed run must have too, as plain data by flag."""
        self.refit: Callable[[Iteration, Mapping[str, Value]], None] | None = None
        """Fits an iteration's other inputs to those that were just replaced."""
        self.first_iteration = 0
        self.pace = Pace()
        self.stopwatch = Stopwatch()
        self.warmup_latencies_ns = array("q")
        self.latencies_ns = array("q")
        self.stopped = False
        """Set by a failed check or by any plugin: no further iteration begins."""
        self.interrupted = False
        self.stops_gently = False
        """Whether the first Ctrl-C, or SIGTERM, lets the current iteration end."""
        self.goes_on = False
        """Whether a failed check is only reported: the run goes on, and exits with 0."""
        self.tolerance = Tolerance()
        """For every check that compares values."""
        self.given_plugins: Sequence[object] = ()
        """Those passed to `lar.run`."""
        self.options: Mapping[str, Option] = {}
        """By the first flag that was given of each, such as `--range`, or else as `plugin NAME`."""

        self._destinations = destinations
        # Calling a hook that nobody implements costs as much as running a tiny model.
        self._before = hook.lar_before_iteration if hook.lar_before_iteration.get_hookimpls() else None
        self._after = hook.lar_after_iteration if hook.lar_after_iteration.get_hookimpls() else None
        self._record = hook.lar_record_iteration if hook.lar_record_iteration.get_hookimpls() else None
        self._has_scene = False

    @property
    def graph_model(self) -> GraphModel:
        """The model, for an option that serves the mdl flavour alone."""
        if not isinstance(self.model, GraphModel):
            raise UsageError(f"{self.model.path} is opened as {self.model.flavour}, which has no graph")
        return self.model

    @property
    def forgetful(self) -> list[str]:
        """The `options` that gather results over iterations, but save no state."""
        return [
            flag
            for flag, option in self.options.items()
            if (hasattr(option, "lar_before_iteration") or hasattr(option, "lar_after_iteration"))
            and hasattr(option, "lar_after_run")
            and not hasattr(option, "lar_save_state")
        ]

    @property
    def has_failed(self) -> bool:
        """Whether the findings so far make it exit with 1."""
        return not self.goes_on and any(finding.severity == "error" for finding in self.findings)

    @property
    def keeps_outputs(self) -> bool:
        return self._record is not None

    @property
    def iterations(self) -> int:
        """As many as were requested, or else enough for the feed, or for the default and every input set."""
        enough = self.feed.iterations if self.feed else max(self.pace.limits.iterations, len(self.input_sets))
        return self.pace.iterations or enough

    def turns(self) -> Iterator[int]:
        """The index of each iteration, until the run is stopped or its time is over.

        Time is not over before each input set has had a turn, which the checks rely on.
        """
        for index in range(self.first_iteration, self.iterations):
            if self.stopped or (
                index >= len(self.input_sets) and time.perf_counter() >= self.stopwatch.deadline
            ):
                return
            yield index

    def warm_up(self, inputs: Mapping[str, Value]) -> Inference:
        """Return the function to time, ready, and start the stopwatch."""
        infer, limits = self.model.inference(), self.pace.limits
        self.model.prepare(self.pace.callers, inputs)
        with (
            self.timeline.span("run", "warm-up"),
            self.console.progress("warming up", limits.warmup_iterations) as advance,
        ):
            for _ in self.pace.turns(limits.warmup_iterations):
                self.execute(trial := Iteration(self.first_iteration, dict(inputs)), infer)
                self.warmup_latencies_ns.append(trial.latency_ns)
                del trial
                advance()
        if limits.warmup_iterations:
            self.pace.pause()
        self.stopwatch.start(limits.seconds)
        return infer

    def begin_iteration(self, index: int) -> Iteration:
        iteration = Iteration(index, self.input_sets[index % len(self.input_sets)].copy())
        if self.feed:
            self.replace_inputs(iteration, self.feed.inputs(index))
        if self.carried_values:
            self.replace_inputs(iteration, self.carried_values)
        if self._before:
            try:
                self._before(run=self, iteration=iteration)
            except EngineError as error:
                error.details += self._whereabouts(index)
                raise
        return iteration

    def replace_inputs(self, iteration: Iteration, values: Mapping[str, Value]) -> None:
        """Generated inputs follow them to another shape."""
        iteration.inputs.update(values)
        if self.refit:
            self.refit(iteration, values)

    def execute(self, iteration: Iteration, infer: Inference) -> None:
        """Fill in its outputs and its latency. Safe from any thread."""
        clock, inputs = time.perf_counter_ns, iteration.inputs
        try:
            start = clock()
            outputs = infer(inputs)
            end = clock()
        except EngineError as error:
            error.details += self._whereabouts(iteration.index)
            raise
        iteration.start_ns, iteration.latency_ns = start, end - start
        iteration.outputs = dict(zip(self._output_names, outputs, strict=True))

    def finish_iteration(self, iteration: Iteration) -> None:
        if self.carried:
            self.carried_values = {taker: iteration.outputs[given] for taker, given in self.carried.items()}
        if self._after:
            self._after(run=self, iteration=iteration)
        self.record_iteration(iteration)

    def record_iteration(self, iteration: Iteration) -> None:
        """The end of `finish_iteration`, for one that was run and checked elsewhere."""
        self.latencies_ns.append(iteration.latency_ns)
        if self._record:
            self._record(run=self, iteration=iteration)

    def save_states(self) -> dict[str, Any]:
        """The carried values, and the states of all plugins, by name."""
        return ({"state": self.carried_values} if self.carried else {}) | {
            name: state for states in self.hook.lar_save_state(run=self) for name, state in states.items()
        }

    def restore_states(self, states: Mapping[str, Any]) -> None:
        if self.carried:
            self.carried_values = states["state"]
        self.hook.lar_restore_state(run=self, states=states)

    def merge_states(self, states: Mapping[str, Any]) -> None:
        self.hook.lar_merge_state(run=self, states=states)

    def add_finding(self, finding: Finding, *, show: bool = True) -> None:
        if self.feed and finding.iteration is not None and "item" not in finding.data:
            items, words = self.feed.locate(finding.iteration)
            data = {**finding.data, "item": items.start, "items": len(items), "item_source": words}
            finding = replace(finding, details=[*finding.details, f"The inputs were {words}"], data=data)
        if finding.scene:  # It holds on to an iteration's values, so only the first is kept.
            finding, self._has_scene = replace(finding, scene=None) if self._has_scene else finding, True
        self.findings.append(finding)
        is_error = finding.severity == "error"
        self.stopped |= is_error and not self.goes_on
        if show:
            (self.console.show if is_error else self.console.log)(*finding.lines())

    def warn_of_skipped(self, check: str, skipped: Iterable[tuple["Tensor | str", str]]) -> None:
        """A warning for each reason among pairs of a tensor, or its label, and why the check skipped it."""
        by_reason: dict[str, list[str]] = {}
        for tensor, reason in skipped:
            by_reason.setdefault(reason, []).append(tensor if isinstance(tensor, str) else tensor.label)
        for reason, labels in by_reason.items():
            what = f"{text.count(len(labels), 'tensor')} ({reason}): {text.listing(labels)}"
            self.add_finding(Finding(check, "warning", f"the {check} check skipped {what}"))

    def note(self, line: str) -> None:
        """Tell the user of a choice that was made for them."""
        self.notes.append(line)
        self.console.log(f"note: {line}")

    def open_model(self, path: Path) -> Model:
        """A second model, in the flavour that suits it, not yet loaded. It is closed when the run ends."""
        if self.model.variant and path != self.model.path:
            raise UsageError(
                f"{self.model.variant} changes what the model does, so it cannot be set against {path}"
            )
        model: Model = self.hook.lar_open_model(path=path, flags=self.flags)
        self.cleanup.callback(model.close)
        if path == self.model.path:
            model.follow(self.model)
        return model

    def environment(self) -> dict[str, Any]:
        """The machine and the settings, as the report has them."""
        return describe_machine() | self.model.describe_engine(self.engine) | self.conditions

    def protect(self, path: Path) -> None:
        """Refuse the run if one of its flags would write over this file."""
        self._destinations.protect(path)

    def claim(self, flag: str, path: Path) -> None:
        """For a further file that a flag writes: refuse the run if that is read, or written twice."""
        for file in self.model.data_files():
            self.protect(file)
        self._destinations.add(flag, path)

    @cached_property
    def _output_names(self) -> list[str]:
        return [port.name for port in self.model.signature.outputs]

    def _whereabouts(self, index: int) -> list[str]:
        if self.feed:
            return [f"That was in iteration {index}, on {self.feed.locate(index)[1]}"]
        return [f"That was in iteration {index}."] if index else []
