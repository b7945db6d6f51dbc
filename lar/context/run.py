"""The run, as hooks are given it."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from lar import text
from lar.console import Console
from lar.context.clock import Stopwatch
from lar.context.executor import Executor, Need, SerialExecutor
from lar.context.feed import Feed
from lar.context.gates import Gates
from lar.context.inputs import RunInputs
from lar.context.machine import describe_machine
from lar.context.option import CORE, RunPlugins
from lar.context.pace import Pace
from lar.context.progress import Progress
from lar.context.shapes import DeclaredShapes
from lar.engine import Engine, Inference
from lar.errors import EngineError, UsageError
from lar.files.beside import settings_beside
from lar.files.destinations import Destinations
from lar.flags import Flags, Trait
from lar.iteration import Iteration, PhasedOutputs
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.results import Coverage, Result, Verdict, stored, terminal
from lar.results.findings import Finding, first_error
from lar.stash import Stash
from lar.tensors import Tolerance, Value
from lar.timeline import Timeline

if TYPE_CHECKING:
    from lar.graph import ModuleInfo, Tensor
    from lar.profiling.trace import Trace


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
        """The hooks, for calling the other plugins."""
        self.console = console
        self.timeline = timeline
        self.engine = Engine(verbose=console.verbose)
        """The settings of every session."""
        self.pace = Pace()
        """How often and how long the model is to run."""
        self.tolerance = Tolerance()
        """The tolerance of every check that compares values."""
        self.gates = Gates()
        """The bounds that those checks apply to outputs, in place of the tolerance."""
        self.set_by: dict[str, str] = {}
        """For each field of the engine that the user has set, the flag that set it."""
        self.inputs = RunInputs()
        """The input sets, and the outputs that are carried into inputs."""
        self.progress = Progress(Stopwatch(lambda: self.pace.clock.now()))
        """The iterations that have ended, and their latencies."""
        self.plugins = RunPlugins()
        self.stash = Stash()
        """What plugins share with each other, under typed keys."""
        self.cleanup = ExitStack()
        """This stack is unwound when the run ends, however it ends."""
        self.report: dict[str, Any] = {}
        """Each option puts its results here, as plain data under its own name."""
        self._stored_results: list[tuple[Result, dict[str, Any]]] = []
        self.conditions: dict[str, Any] = {}
        """Entries of the report's `environment` that a plugin knows better than the model does."""
        self.findings: list[Finding] = []
        self.held_findings: list[Finding] = []
        """The findings that `--check_all` is yet to show."""
        self.notes: list[str] = []
        self.stopped = False
        """A failed check or any plugin sets it, so that no further iteration begins."""
        self.interrupted = False
        self.keep_going = False
        """Whether a failed check is only reported: the run goes on, and exits with 0."""
        self.checks_all = flags.has(Trait.ALL_CHECKS)
        """Whether the run goes on after a failed check, and shows the checks' findings at its end."""
        self._executor: Executor = SerialExecutor(model, self.pace, self.execute)
        self._destinations = destinations
        # Calling a hook that nobody implements costs as much as running a tiny model.
        self._before = hook.lar_before_iteration if hook.lar_before_iteration.get_hookimpls() else None
        self._after = hook.lar_after_iteration if hook.lar_after_iteration.get_hookimpls() else None
        self._record = hook.lar_record_iteration if hook.lar_record_iteration.get_hookimpls() else None
        self._knows_inputs = self._has_repro_case = False
        self._declared_shapes, self._shapes_vary_until = DeclaredShapes(model), math.inf
        self._is_made = True

    def _set_known(self, name: str, value: Any) -> None:
        """Refuse a name that a run does not have, as setting a misspelt one would silently do nothing."""
        if "_is_made" in vars(self) and name not in vars(self) and not hasattr(Run, name):
            raise AttributeError(f"a run has no {name}; a plugin's own state belongs in run.stash")
        super().__setattr__(name, value)

    if not TYPE_CHECKING:  # The type checker would then allow any name.
        __setattr__ = _set_known

    @property
    def executor(self) -> Executor:
        """What runs the iterations.

        Setting a second one is refused, as is one that an option cannot use.
        """
        return self._executor

    @executor.setter
    def executor(self, executor: Executor) -> None:
        plugin, hook = self.plugins.running
        if hook != "lar_configure":
            raise RuntimeError("the executor must be set in lar_configure")
        executor.flag = executor.flag or self.plugins.label(plugin)
        self.refuse_second_executor(executor.flag)
        self.plugins.check_needs(executor)
        self._executor, self.plugins.executor_owner = executor, plugin

    @property
    def feed(self) -> Feed | None:
        """The data set that gives each iteration its inputs. Setting a second one is refused."""
        return self.inputs.reader.feed if self.inputs.reader else None

    @feed.setter
    def feed(self, feed: Feed | None) -> None:
        self.inputs.set_feed(feed, self.plugins.running[0])
        if self._knows_inputs:
            self.open_feed()

    @property
    def graph_model(self) -> GraphModel:
        """The model, for an option that serves the mdl flavour alone."""
        if not isinstance(model := self.model.joined, GraphModel):
            raise UsageError(f"{self.model.path} is opened as {self.model.flavour}, which has no graph")
        return model

    @property
    def results(self) -> list[Result]:
        """The Results so far, each with the verdict that the findings so far bear out."""
        return [result.settled(self.findings) for result, _ in self._stored_results]

    @property
    def has_failed(self) -> bool:
        """Whether the findings so far make it exit with 1."""
        return not self.keep_going and any(finding.severity == "error" for finding in self.findings)

    @property
    def keeps_outputs(self) -> bool:
        """Whether any plugin records the iterations' outputs."""
        return self._record is not None

    @property
    def _shows_outputs(self) -> bool:
        """Whether any plugin sees the iterations' outputs."""
        return self._after is not None or self.keeps_outputs

    @property
    def iterations(self) -> int:
        """The number that was asked for, or else enough for the feed, or for the default and every set."""
        pace, feed, sets = self.pace, self.inputs.reader, len(self.inputs.sets)
        if pace.iterations:
            return pace.iterations
        if pace.rate:
            items = feed.iterations if feed else 0
            return max(pace.requests(items), sets, items if self._is_checked or self.keeps_outputs else 0)
        return feed.iterations if feed else max(pace.limits.iterations, sets)

    @property
    def time_limit(self) -> float:
        """The seconds that the iterations may take.

        A default limit never cuts a checked feed short, nor requests at a rate, whose number sets their time.
        """
        if self.pace.rate or (self.feed and self._is_checked):
            return self.pace.max_seconds or math.inf
        return self.pace.limits.seconds

    def open_feed(self) -> None:
        """Take in the feed, if there is one. lar calls this as soon as the model's inputs are known."""
        self._knows_inputs = True
        if self.inputs.reader:
            self.inputs.repeats_feed |= bool(self.pace.rate)
            section, notes = self.inputs.open_feed(
                self.model.signature, self.iterations, is_given=bool(self.pace.iterations)
            )
            self.report["feed"] = section | self.report.get("feed", {})
            for note in notes:
                self.note(note)

    def refuse_second_executor(self, label: str) -> None:
        """Refuse the run if a plugin has set the executor, as `label` would run the iterations too."""
        if self.plugins.executor_owner != CORE:
            reason = "is a way to run the iterations"
            raise UsageError(f"{self._executor.flag} {reason}, so it excludes {label}, which is another")

    def turns(self) -> Iterator[int]:
        """Yield the index of each iteration, until the run is stopped or its time is over.

        Time is not over before each input set has had a turn, which the checks rely on.
        """
        self._refuse_second_loop()
        stopwatch, unlimited = self.progress.stopwatch, math.inf
        start = self.progress.first_iteration
        while start < (end := self.iterations):  # Overtime may have moved the end.
            for index in range(start, end):
                if self.stopped:
                    return
                if stopwatch.deadline != unlimited and stopwatch.is_over and index >= len(self.inputs.sets):
                    return
                yield index
            start = end

    def warm_up(self, inputs: Mapping[str, Value]) -> Inference:
        """Warm up on these inputs, and return the function to time. This is for a loop of your own."""
        self.start_timing(inputs)
        return self.model.inference()

    def start_timing(self, inputs: Mapping[str, Value]) -> None:
        """Load the executor, warm it up on these inputs, and start the stopwatch."""
        self._refuse_second_loop()
        executor, limits, progress = self._executor, self.pace.limits, self.progress
        executor.load(inputs)
        count = 0 if executor.is_remote else limits.warmup_iterations
        with self.timeline.span("run", "warm-up"), self.console.progress("warming up", count) as advance:
            for _ in self.pace.turns(count):
                executor.warm_up(trial := Iteration(progress.first_iteration, dict(inputs)))
                progress.warmup_latencies_ns.append(trial.latency_ns)
                del trial
                advance()
        if count:
            self.pace.pause()
            progress.at_milestone()
        progress.stopwatch.start(self.time_limit)

    def begin_iteration(self, index: int) -> Iteration:
        """Return the iteration with its inputs, which the plugins have changed and checked."""
        iteration = self._with_inputs(index)
        if carried := self.inputs.carried_values:
            self.replace_inputs(iteration, carried)
        self._executor.supply(iteration)
        if self._before:
            try:
                self._before(run=self, iteration=iteration)
            except EngineError as error:
                error.details += self._whereabouts(index)
                raise
        return iteration

    def replace_inputs(self, iteration: Iteration, values: Mapping[str, Value]) -> None:
        """Give the iteration these values. The generated inputs follow them to another shape."""
        iteration.inputs.update(values)
        if refit := self.inputs.refit:
            refit(iteration, values)

    def execute(self, iteration: Iteration, infer: Inference) -> None:
        """Fill in the iteration's outputs and its latency. Any thread may call it."""
        try:
            timed = self.pace.clock.time_call(infer, iteration.inputs)
        except EngineError as error:
            error.details += self._whereabouts(iteration.index)
            raise
        outputs, iteration.start_ns, iteration.latency_ns = timed
        # On a tiny model, zip and dict would be a tenth of the time between two runs.
        if len(names := self._output_names) == len(outputs) == 1:
            iteration.outputs = {names[0]: outputs[0]}
        else:
            iteration.outputs = dict(zip(names, outputs, strict=True))
            if type(outputs) is PhasedOutputs:
                iteration.phases = outputs.phases

    def finish_iteration(self, iteration: Iteration) -> None:
        """Carry its outputs over, show it to the plugins, and record it."""
        if self.inputs.carried:
            self.inputs.carry(iteration)
        if iteration.index < self._shapes_vary_until:
            self._check_shapes(iteration)
        if self._after:
            self._after(run=self, iteration=iteration)
        self.record_iteration(iteration)

    def record_iteration(self, iteration: Iteration) -> None:
        """Do the last step of `finish_iteration`, for an iteration that was run and checked elsewhere."""
        progress = self.progress
        progress.latencies_ns.append(iteration.latency_ns)
        if len(progress.latencies_ns) >= progress.milestone:
            progress.at_milestone()
        if self._record and not progress.is_on_worker:
            self._record(run=self, iteration=iteration)

    def profile(self, input_sets: Iterable[Mapping[str, Value]], warmup: int) -> "Trace":
        """Profile the model as the executor runs it. The first `warmup` input sets do not count."""
        return (self._executor.profiler or self.model.profile)(input_sets, warmup)

    def save_states(self) -> dict[str, Any]:
        """Return the carried values, and the states of all plugins, by name."""
        return ({"state": self.inputs.carried_values} if self.inputs.carried else {}) | {
            name: state for states in self.hook.lar_save_state(run=self) for name, state in states.items()
        }

    def restore_states(self, states: Mapping[str, Any]) -> None:
        """Put back what `save_states` returned."""
        if self.inputs.carried:
            self.inputs.carried_values = states["state"]
        self.hook.lar_restore_state(run=self, states=states)

    def merge_states(self, states: Mapping[str, Any]) -> None:
        """Add what `save_states` returned on a worker."""
        self.hook.lar_merge_state(run=self, states=states)

    def add_finding(self, finding: Finding, *, show: bool = True) -> None:
        """Record what a check saw, and show it. An error stops the run after the current iteration."""
        if finding.node and "module" not in finding.data:
            from lar.graph import modules

            finding = replace(finding, data={**modules.as_json(self._module_of(finding)), **finding.data})
        if call := self.progress.call:
            details = [*finding.details, f"That was in {call.words}."]
            finding = replace(
                finding, details=details, data={**finding.data, "call": call.label, **call.data}
            )
            if finding.severity == "error":
                self.progress.failed_call = self.progress.failed_call or call
        if (feed := self.inputs.reader) and finding.iteration is not None and "item" not in finding.data:
            items, words = feed.locate(finding.iteration)
            data = {**finding.data, "item": items.start, "items": len(items), "item_source": words}
            finding = replace(finding, details=[*finding.details, f"The inputs were {words}"], data=data)
        if finding.repro_case:  # It holds on to an iteration's values, so only the first is kept.
            finding, self._has_repro_case = (
                replace(finding, repro_case=None) if self._has_repro_case else finding,
                True,
            )
        self.findings.append(finding)
        is_error = finding.severity == "error"
        self.stopped |= is_error and not (self.keep_going or self.checks_all)
        if show and self.checks_all:
            self.held_findings.append(finding)
        elif show:
            self.show_finding(finding)

    def show_finding(self, finding: Finding) -> None:
        """Print a finding: an error among the results, and a warning among the logs."""
        (self.console.show if finding.severity == "error" else self.console.log)(*finding.lines())

    def add_result(self, result: Result) -> None:
        """Record a result with its findings and its data, and show it."""
        for finding in result.findings:
            self.add_finding(finding)
        if result.verdict is Verdict.FAILED and not first_error(self.findings, result.name):
            if self.interrupted:  # Figures over a part of the data fail no check.
                result = replace(result, verdict=Verdict.STOPPED)
            else:  # The exit code goes by the findings.
                self.add_finding(Finding(result.name, "error", result.summary or "it failed"), show=False)
        if result.data is not None:
            self.report[result.name] = result.data
        self._stored_results.append((result, stored.as_json(result)))  # A faulty one names its plugin here.
        is_added = any(getattr(check, "name", None) == result.name for check in self.plugins.added_checks)
        if not (self.console.quiet or is_added) and (lines := terminal.render(result.settled(self.findings))):
            self.console.show(*lines)

    def results_as_json(self) -> list[dict[str, Any]]:
        """Return the report's `results`."""
        pairs = zip(self.results, self._stored_results, strict=True)
        return [entry | {"verdict": result.verdict and result.verdict.value} for result, (_, entry) in pairs]

    def coverage(self, check: str, input_sets: int) -> Coverage:
        """Return the coverage of a check that has seen this many input sets, with the gaps warned of."""
        if feed := self.inputs.reader:
            done = min(input_sets, max(1, self.progress.next_iteration), feed.iterations)
            checked = feed.locate(done - 1)[0].stop if done else 0
            counts = checked, feed.locate(feed.iterations - 1)[0].stop, "item"
        else:
            counts = min(input_sets, len(self.inputs.sets)), len(self.inputs.sets), "input set"
        gaps = [found for found in self.findings if found.check in (check, "data") and found.data.get("gap")]
        return Coverage(
            *counts, sum(gap.data.get("skipped", 0) for gap in gaps), [gap.message for gap in gaps]
        )

    def warn_of_gap(self, check: str, message: str) -> None:
        """Warn, once, of something that a check cannot see. A gap in `data` is one in every check."""
        if not any(finding.message == message for finding in self.findings):
            self.add_finding(Finding(check, "warning", message, data={"gap": True}))

    def warn_of_skipped(self, check: str, skipped: Iterable[tuple["Tensor | str", str]]) -> None:
        """Warn once for each reason among pairs of a tensor, or its label, and why the check skipped it."""
        by_reason: dict[str, list[str]] = {}
        for tensor, reason in skipped:
            by_reason.setdefault(reason, []).append(tensor if isinstance(tensor, str) else tensor.label)
        for reason, labels in by_reason.items():
            what = f"{text.count(len(labels), 'tensor')} ({reason}): {text.listing(labels)}"
            data = {"gap": True, "skipped": len(labels)}
            self.add_finding(Finding(check, "warning", f"the {check} check skipped {what}", data=data))

    def note(self, line: str) -> None:
        """Tell the user of a choice that was made for them."""
        self.notes.append(line)
        self.console.log(f"note: {line}")

    def open_model(self, path: Path) -> Model:
        """Return a second model, in the flavour that suits it, not yet loaded.

        The run's own file gives a copy of its model, with all rewrites. It is closed when the run ends.
        """
        is_own = os.path.realpath(path) == os.path.realpath(self.model.path)
        if self.model.mode_flag and not is_own:
            raise UsageError(
                f"{self.model.mode_flag} changes what the model does, so it cannot be set against {path}"
            )
        model: Model = self.hook.lar_open_model(path=path, flags=self.flags)
        self.cleanup.callback(model.close)
        if is_own:
            model.follow(self.model)
        else:
            model.step_like(self.model)
        return model

    def environment(self) -> dict[str, Any]:
        """Return the machine and the settings, as the report has them."""
        settings, outside = self.flags.given_with(Trait.NUMBERS | Trait.SPEED), self.plugins.outside
        theirs = {f"--{n}": str(value) for n, value in self.flags.given_for(outside).items() if n in settings}
        known = describe_machine() | self.model.describe_engine(self.engine) | self.conditions
        return known | ({"plugin_flags": theirs} if theirs else {})

    def protect(self, path: Path) -> None:
        """Refuse the run if one of its flags would write over this file.

        lar does so by itself when Python opens a file on the run's thread. Call this for any other, and for
        one that is opened late, so that the run is refused before any work.
        """
        self._destinations.guard.protect(path)

    def protect_model(self, model: Model) -> None:
        """Do as `protect` does for all the files of a loaded model: its weights and its settings too."""
        self._destinations.guard.protect_if_needed(
            lambda: [model.path, *model.data_files(), *settings_beside(model.path)]
        )

    def claim(self, flag: str, path: Path) -> None:
        """Declare a further file that a flag writes.

        The run is refused if that file is also read, or written twice.
        """
        self._destinations.add(flag, path)

    def _with_inputs(self, index: int) -> Iteration:
        """Return an iteration with its input set and the feed's values, which no plugin has seen yet."""
        inputs = self.inputs
        iteration = Iteration(index, inputs.sets[index % len(inputs.sets)].copy())
        if inputs.reader:
            self.replace_inputs(iteration, inputs.reader.inputs(index))
        return iteration

    def _load_ahead(self) -> None:
        """Have the timed session loaded while a check reads the graph and loads its probes."""
        is_used = Need.ONE_SESSION in self.executor.offers and not self.plugins.needing(Need.ONE_SESSION)
        if is_used and isinstance(self.model, GraphModel):
            self.model._load_ahead()

    @property
    def _is_checked(self) -> bool:
        return self.plugins.checks_inputs or self.plugins.checks_outputs

    @cached_property
    def _output_names(self) -> list[str]:
        return [port.name for port in self.model.signature.outputs]

    def _check_shapes(self, iteration: Iteration) -> None:
        inputs = self.inputs
        if not (inputs.reader or inputs.carried):
            self._shapes_vary_until = len(inputs.sets)
        for finding in self._declared_shapes.check(iteration):
            if not any(
                other.tensor == finding.tensor and "declared" in other.data for other in self.findings
            ):
                self.add_finding(finding)

    def _module_of(self, finding: Finding) -> "ModuleInfo | None":
        """Return the module of a finding's node. Where names repeat, the tensor tells the nodes apart."""
        if not isinstance(self.model.joined, GraphModel):
            return None
        named = [node for node in self.graph_model.graph.nodes if node.name == finding.node]
        makers = [node for node in named if any(tensor.name == finding.tensor for tensor in node.outputs)]
        exact = [node for node in named if finding.repro_case and finding.repro_case.tensor in node.outputs]
        found = {node.module for node in exact or makers or named}
        return found.pop() if len(found) == 1 else None

    def _refuse_second_loop(self) -> None:
        plugin, hook = self.plugins.running
        if hook == "lar_execute" and plugin != CORE:
            self.refuse_second_executor(self.plugins.label(plugin))

    def _whereabouts(self, index: int) -> list[str]:
        if feed := self.inputs.reader:
            return [f"That was in iteration {index}, on {feed.locate(index)[1]}"]
        return [f"That was in iteration {index}."] if index else []
