"""Checkpoints, stage by stage."""

import time
from collections.abc import Generator
from datetime import timedelta
from pathlib import Path
from typing import Any

from lar import Finding, Iteration, LarError, Option, Result, Run, UsageError, hookimpl, text
from lar.inputs.choice import CHOICE
from lar.tensors import Value
from lar_plugins.data.checkpoints import resume
from lar_plugins.data.checkpoints.checkpoint import Checkpoint, Draft, read_checkpoint
from lar_plugins.data.checkpoints.folder import ResultFolder
from lar_plugins.data.checkpoints.resume import warn

MAX_CHECKPOINTS = 100
MIN_FREQUENCY = 100
LOG_INTERVAL_S = 2


class Checkpoints(Option):
    def __init__(self) -> None:
        self._resumed: Checkpoint | None = None
        self._unsaved: Iteration | None = None
        """The last one that ended, unless it has a checkpoint."""
        self._saved: int | None = None
        self._outputs_from = 0
        self._states_from: dict[str, int] = {}
        """For each plugin's state that was not gathered from the start, its first iteration."""

    def lar_before_load(self, run: Run) -> None:
        run.progress.stops_gently = True
        target, given = run.flags["output_folder"], run.flags["ckpt"]
        source, file = resume.locate(given) if given else (None, None)
        is_in_place = source is not None and (target is None or target.resolve() == source.resolve())
        # A job that was killed at once has no folder yet, and its script still has to work.
        if source and not (file or (source / "outputs").is_dir() or (target and is_in_place)):
            raise UsageError(f"--ckpt: {given} is neither a checkpoint nor an earlier run's --output_folder")
        if file:
            read_checkpoint(file)  # Before anything is made beside a file that is none.
        self._folder = ResultFolder(target or source or given, run.cleanup)
        if self._folder.has_results and not is_in_place:
            raise UsageError(
                f"{target} holds the results of an earlier run",
                f"Go on with {text.flag('ckpt', target)}, or name another folder.",
            )
        if source:
            self._resumed = resume.choose(run, source, file, needs_outputs=is_in_place)
            if self._resumed:
                run.inputs.version = self._resumed.facts.get("inputs_version", 1)
                run.stash[CHOICE] = self._resumed.facts.get("inputs_choice") or {}
                own = self._resumed.facts["outputs_from"]
                self._outputs_from = own if is_in_place else self._resumed.iteration + 1
            elif self._folder.has_results or not is_in_place:
                self._check_no_loss(source)
            else:
                run.note(f"{source} has no checkpoint yet, so the run starts from the beginning")

    # Last, so that the other plugins are ready for their states.
    @hookimpl(trylast=True)
    def lar_after_outspec(self, run: Run) -> None:
        self._identity = resume.identify(run)
        if checkpoint := self._resumed:
            resume.check_same(run, checkpoint, self._identity)
            self._restore(run, checkpoint)
        if run.model.facts().is_random:
            warn(run, "the model has random operators, whose draws start anew when a run is resumed")
        frequency = MIN_FREQUENCY
        while frequency * MAX_CHECKPOINTS < run.iterations:
            frequency *= 10
        run.progress.checkpoint_interval = run.flags["ckpt_frequency"] or frequency
        given, defaults = run.inputs.sets[0], (port.name for port in run.model.signature.defaults)
        self._parameters = {n: given[n] for n in defaults if n in given and n not in run.inputs.carried}
        self._parameters |= run.model.supplements.weights
        self._outputs = [port.name for port in run.model.visible.outputs]
        self._folder.rewind(run.progress.first_iteration)

    @hookimpl(wrapper=True)
    def lar_execute(self, run: Run) -> Generator[None, Any, Any]:
        self._started = self._logged = time.monotonic()
        try:
            result = yield
        except LarError as error:
            if not self._folder.has_failed:
                self._finish(run)
                if self._saved is not None:
                    error.details.append(f"Iterations up to {self._saved} are saved in {self._folder.path}.")
            raise
        self._finish(run)
        return result

    def lar_record_iteration(self, run: Run, iteration: Iteration) -> None:
        self._folder.add_outputs(self._kept(iteration))
        self._unsaved = iteration
        if iteration.index % run.progress.checkpoint_interval == 0:
            self._save(run)

    def lar_add_results(self, run: Run) -> None:
        if self._saved is None:
            return
        path, done = self._folder.path, self._saved + 1
        data = {
            "path": path,
            "frequency": run.progress.checkpoint_interval,
            "first_iteration": run.progress.first_iteration,
            "last_iteration": self._saved,
        }
        count = text.count(done - self._outputs_from, "iteration")
        summary = f"{count} in {path}, with a checkpoint at {self._saved}"
        left = f"{run.iterations - done:,} more to go: repeat the command with {text.flag('ckpt', path)}"
        blocks = [left] if done < run.iterations else []
        run.add_result(Result("checkpoints", "Checkpoints", summary, blocks, data=data, label="outputs"))

    def _kept(self, iteration: Iteration) -> dict[str, Value]:
        return {name: iteration.outputs[name] for name in self._outputs}

    def _check_no_loss(self, source: Path) -> None:
        """Refuse a folder that has results but no checkpoint.

        Only the first iteration's outputs can be there before any checkpoint.
        """
        if source != self._folder.path or any(span.stop > 1 for span in self._folder.store.files().values()):
            raise UsageError(f"--ckpt: {source} has no checkpoint")

    def _restore(self, run: Run, checkpoint: Checkpoint) -> None:
        self._saved = checkpoint.iteration
        run.progress.first_iteration = start = checkpoint.iteration + 1
        if not run.feed:
            run.pace.iterations = run.pace.iterations or checkpoint.facts["iterations"]
        if run.iterations < start:
            raise UsageError(f"--ckpt: it is at iteration {self._saved}, past --iter {run.iterations}")
        left = text.count(run.iterations - start, "iteration")
        run.note(f"going on after iteration {self._saved}, with {left} left")
        for flag in run.plugins.not_resumable:
            run.note(f"{flag} covers the run only from iteration {start}")
        states = run.save_states()
        fresh = [name for name in states if name not in checkpoint.states]
        if fresh and start == run.iterations:
            raise UsageError(
                f"{text.listing(fresh)} was off before the checkpoint, and no iteration is left for it"
            )
        since = checkpoint.facts["states_from"] | dict.fromkeys(fresh, start)
        self._states_from = {name: first for name, first in since.items() if name in states}
        for name, first in self._states_from.items():
            warn(run, f"{name} covers the run only from iteration {first}")
        for name in checkpoint.states:
            if name not in states and checkpoint.has_gathered(name):
                warn(run, f"what {name} had before the checkpoint is dropped, as this run has no use for it")
        # Those of plugins that are off now are dropped, so that a later run cannot take them for whole.
        run.restore_states({name: checkpoint.states.get(name, state) for name, state in states.items()})
        for stored in checkpoint.facts["findings"]:
            finding = Finding.from_json(stored)
            run.findings.append(finding)
            if finding.severity == "error":
                run.console.show(
                    f"before the checkpoint: {finding.lines()[0]}, in iteration {finding.iteration}"
                )

    def _save(self, run: Run) -> None:
        iteration, self._unsaved = self._unsaved, None
        assert iteration
        index = iteration.index
        facts = {
            "iteration": index,
            "iterations": run.iterations,
            "outputs_from": self._outputs_from,
            "states_from": self._states_from,
            "feed_position": run.inputs.reader and run.inputs.reader.locate(index)[0].stop,
            "generator": {"seed": run.engine.seed},
            "inputs_version": run.inputs.version,
            "inputs_choice": run.stash[CHOICE],
            "fingerprints": self._identity,
            "environment": run.environment(),
            "findings": [
                f.as_json() for f in run.findings if f.iteration is not None and f.iteration <= index
            ],
        }
        draft = Draft(Checkpoint(facts, run.save_states()), self._kept(iteration))
        self._folder.add_checkpoint(draft, self._parameters, run.flags["ckpt_keep"])
        self._saved = index
        is_last = run.stopped or index == run.iterations - 1
        if is_last or time.monotonic() - self._logged >= LOG_INTERVAL_S:
            self._log(run, index)

    def _finish(self, run: Run) -> None:
        if self._unsaved:
            self._save(run)
        self._folder.wait()

    def _log(self, run: Run, index: int) -> None:
        self._logged = time.monotonic()
        elapsed = self._logged - self._started
        left = elapsed / (index + 1 - run.progress.first_iteration) * (run.iterations - 1 - index)
        times = f"{timedelta(seconds=round(elapsed))} elapsed, {timedelta(seconds=round(min(left, 1e10)))}"
        run.console.log(f"iteration {index} ({index + 1:,} of {run.iterations:,}): {times} left")
