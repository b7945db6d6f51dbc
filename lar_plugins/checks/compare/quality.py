"""Comparing two language models by their logits: on a text, and on what the model generates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lar import Finding, Iteration, Need, Result, Run, UsageError, text
from lar.generation.exact import exact_copy, has_exact_copy, quantises_activations
from lar.generation.export import TOKENS
from lar.generation.judge import EIGHT_BIT_LIMIT
from lar.generation.model import LOGITS, LanguageModel
from lar.generation.scoring import score_window
from lar.generation.stepping import step_through
from lar.generation.windows import TextWindows
from lar.judging import Items, OutputFigures, items_of
from lar.judging.tasks.text import as_sides
from lar.references.named import OF_A_FLAVOUR, UNOPTIMIZED
from lar.tensors import Array, Value
from lar_plugins.checks.compare import partings
from lar_plugins.checks.compare.base import ReferenceCheck
from lar_plugins.checks.compare.result import describe
from lar_plugins.checks.compare.token_sums import TokenSums

GENERATED = "generated logits"
"""What the logits of the generation are called if a text is scored too."""
DECODED = "decoded logits"
"""The logits of decoding steps in a scored text. They are judged only if they show more than its one pass."""
TOKENS_TRIED = 64
MOST_FLIP_NOISE = 0.3
"""The error, against the logits, that can come of activations which round to their other neighbour."""


class Quality(ReferenceCheck):
    flavours = ("generation",)
    executor_needs = (Need.ONE_DEVICE,)

    def lar_before_load(self, run: Run) -> None:
        if OF_A_FLAVOUR.match(spec := self._spec):
            raise UsageError(
                f"--compare {spec} works on single calls, and not token by token",
                "Give it one .onnx file, without --text and the flags for generation.",
            )
        super().lar_before_load(run)
        self._model, self._other = LanguageModel.of(run.model), LanguageModel.of(self._reference.model)
        if run.gates.ignores(LOGITS):
            raise UsageError(
                "--compare_ignore leaves nothing to compare: of a language model, that is the logits"
            )
        if not self._model.new_tokens:
            self._model.internal = {LOGITS}

    def _prepare(self, run: Run) -> None:
        self._other.new_tokens = self._model.new_tokens
        super()._prepare(run)
        self.clear()
        ours, theirs = self._model.tokenizer, self._other.tokenizer
        tried = np.linspace(0, (self._model.export.vocabulary or TOKENS_TRIED) * 0.9, TOKENS_TRIED, dtype=int)
        if ours and theirs and ours.decode(tried.tolist()) != theirs.decode(tried.tolist()):
            raise UsageError(
                f"--compare: {theirs.path} has other tokens than {ours.path}, so no logit would match"
            )
        open_windows = None if self._model.export.source else run.inputs.text_windows
        self._windows = open_windows() if open_windows and not run.progress.is_on_worker else None
        self._generated = GENERATED if open_windows else LOGITS
        is_by_default = not self._judge.gates.bounds and self._judge.tolerance.is_default
        self._may_flip = (
            is_by_default
            # What the quantised kernels of another engine change is the very question.
            and not (self._reference.is_other_file or self._reference.other_engine)
            and (has_exact_copy(self._model) or quantises_activations(self._model))
        )

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        if not self._refusal:
            with self._minding_refusal(run, iteration):
                self._check(run, iteration)
        # They go no further: not to the driver of a cluster, and not into a file.
        iteration.outputs.pop(LOGITS, None)

    def _check(self, run: Run, iteration: Iteration) -> None:
        # The user wants the figures for the whole text, also of a model that differs.
        for due in self.rounds.due(run, iteration) if self.is_required or self.is_active(run) else ():
            if self._may_flip and (self._windows or self._differs_slightly(due)):
                self._use_exact_copies(run)
            if self._model.new_tokens:
                self._follow(run, due)
            else:
                ours = due.outputs.get(LOGITS) if self._model is run.model else None
                self._score(run, due, ours, items_of(run, due.index))
            self.sets_checked += 1
            if not (self.rounds.expects_more or self._windows):
                self._other.release()

    def result(self, run: Run) -> Result | None:
        if not self.sets_checked:
            return None
        if self._windows:
            self._score_text(run, self._windows)
        self._warn_if_on_cpu(run)
        data = self._conclude(run)
        data["outputs"].sort(key=lambda entry: entry["name"] != LOGITS)
        for entry in data["outputs"]:
            entry |= {"is_scores": True, **self._sums[entry["name"]].as_json()}
        if self._model.new_tokens:
            data["generation"] = self._partings
        data["decoded_tokens"] = self._steps
        return describe(data, self.coverage(run), name=self.name)

    def state(self) -> dict[str, Any]:
        sums = {name: sums.state() for name, sums in self._sums.items()}
        return {
            "outputs": self._judge.state(),
            "sums": sums,
            "partings": [*self._partings],
            "steps": self._steps,
        }

    def clear(self) -> None:
        self._judge.clear()
        self._sums = defaultdict[str, TokenSums](TokenSums)
        self._steps = 0
        """The tokens of a scored text that have also been decoded on a cache."""
        self._partings: list[dict[str, Any]] = []

    def merge(self, state: Mapping[str, Any]) -> None:
        self._judge.merge(state["outputs"])
        self._partings += state["partings"]
        self._steps += state.get("steps", 0)
        for name, sums in state["sums"].items():
            self._sums[name].merge(sums)

    def _score_text(self, run: Run, windows: TextWindows) -> None:
        with run.console.progress("scoring the text", windows.iterations) as advance:
            for number in range(windows.iterations):
                if run.stopped:
                    left = f"{windows.iterations - number:,} of {text.count(windows.iterations, 'window')}"
                    run.warn_of_gap(self.name, f"the run stopped with {left} of the text not scored")
                    return
                window = Iteration(number, dict(windows.inputs(number)))
                item = Items(range(number, number + 1), windows.locate(number)[1])
                self._score(run, window, None, item)
                advance()

    def _score(self, run: Run, window: Iteration, known: Value, item: Items) -> None:
        """Judge a window of the text. `known` has the model's logits, if a run has given them."""
        ours = score_window(self._model.setup, window.inputs) if known is None else np.asarray(known)
        with self._reference.blamed():
            self._other.checked_inference()
            theirs = score_window(self._other.setup, window.inputs)
        figures, iteration = self._judge.measure(theirs, ours), None if self._windows else window.index
        self._sums[LOGITS].add(figures, ours, theirs, np.asarray(window.inputs[TOKENS])[0])
        self._show_task(window.inputs, ours, theirs, item)
        self._submit(run, LOGITS, item, figures, iteration)
        if window.index == 0 and LOGITS not in self._judge.failed:
            self._step(run, window, [ours, theirs], item, iteration)

    def _step(
        self, run: Run, window: Iteration, passes: Sequence[Array], item: Items, iteration: int | None
    ) -> None:
        """Judge decoding steps in a window too, as its one pass reads no cache."""
        steps = step_through(self._model.setup, self._other.setup, window.inputs, passes)
        if not steps:
            return
        self._steps += len(steps.ours)
        figures = self._judge.measure(steps.theirs, steps.ours)
        # So few tokens would miss a gate by chance, so they count only if they are worse than in one pass.
        if steps.are_worse() if self._judge.gates.bounds else not self._judge.tolerates(figures):
            self._sums[DECODED].add(figures, steps.ours[:0], steps.theirs[:0], np.zeros(1, np.int64))
            self._submit(run, DECODED, item, figures, iteration)

    def _follow(self, run: Run, iteration: Iteration) -> None:
        """Lead the reference along the model's text, so that every step can be compared."""
        model, name, item = self._model, self._generated, items_of(run, iteration.index)
        whole = OutputFigures.empty(self._judge.tolerance)

        def compare(theirs: Array, ours: Array, tokens: Array, place: tuple[int, int]) -> None:
            whole.merge(figures := self._judge.measure(theirs, ours, place))
            self._sums[name].add(figures, ours[np.newaxis], theirs[np.newaxis], tokens)
            if name == LOGITS:
                self._show_task(
                    {}, ours[np.newaxis], theirs[np.newaxis], _part_of(item, place[0], f"step {place[1]}")
                )

        for inputs in model.windows(iteration.inputs):
            rows = partings.follow(model, self._other, self._reference, inputs, compare)
            for row, (entry, tokens) in enumerate(rows):
                self._partings.append(entry)
                if not model.export.takes_text:
                    sides = as_sides(LOGITS, *map(model.transcript, (tokens, entry["reference_tokens"])))
                    self._judge.tasks.add({}, *sides, _part_of(item, row, "a transcript"), self._judge.gates)
        self._submit(run, name, item, whole, iteration.index)

    def _show_task(self, inputs: Mapping[str, Value], ours: Array, theirs: Array, item: Items) -> None:
        self._judge.evidence.add(LOGITS, ours)
        self._judge.tasks.add(inputs, {LOGITS: ours}, {LOGITS: theirs}, item, self._judge.gates)

    def _differs_slightly(self, iteration: Iteration) -> bool:
        """Return whether the two differ by more than rounding, but by no more than 8-bit activations may."""
        model, other = self._model, self._other
        trial, ours = model.trial(next(model.windows(iteration.inputs)))
        with self._reference.blamed():
            figures = self._judge.measure(other.trial_outputs(trial)[LOGITS], ours[LOGITS])
        if not (model.new_tokens or iteration.index) and (
            steps := step_through(model.setup, other.setup, trial)
        ):
            figures.merge(self._judge.measure(steps.theirs, steps.ours))
        return not self._judge.tolerates(figures) and figures.unmasked.noise_ratio < MOST_FLIP_NOISE

    def _use_exact_copies(self, run: Run) -> None:
        self._other.release()
        self._model, self._other, self._may_flip = exact_copy(self._model), exact_copy(self._other), False
        if quantises_activations(self._model):  # Some are beyond the copy's reach.
            self._judge.tolerance = replace(self._judge.tolerance, rounding=EIGHT_BIT_LIMIT)
        run.note(
            f"8-bit activations amplify rounding, so {self._spec} is compared with them in floating point"
        )

    def _submit(
        self, run: Run, name: str, item: Items, figures: OutputFigures, iteration: int | None
    ) -> None:
        """Give an item to the judge, and add a finding if it is the first to fail the tolerance.

        The tolerance judges if no gate was given, and it always judges a NaN or another shape.
        """
        has_failed, discrepancy = self._judge.add_figures(name, figures, item), figures.discrepancy
        if not has_failed or any((found.check, found.tensor) == (self.name, name) for found in run.findings):
            return
        lines = text.table(discrepancy.rows("against"), indent=0)
        if name == DECODED:
            lines.append("One pass over the text agrees. --check_cache on each model finds the faulty step.")
        elif self._spec.lower() in UNOPTIMIZED:
            lines.append("A lower --opt_level may avoid it. --compare on one file of it names the node.")
        elif self._reference.other_engine:
            lines.append("Say how much change it can bear with --max_kl or --min_agreement.")
            lines.append("--compare on one file of it, without the flags for generation, names the node.")
        elif not self._judge.gates.bounds and np.isfinite(discrepancy.noise_ratio):
            lines.append(
                "Quantisation always moves the logits. Set how much with --max_kl or --min_agreement."
            )
        data = {"reference": self._spec, **discrepancy.evidence()}
        message, was_stopped = f"{name} differs from {self._spec}", run.stopped
        run.add_finding(
            Finding(self.name, "error", message, name, iteration=iteration, details=lines, data=data)
        )
        run.stopped = was_stopped


def _part_of(batch: Items, row: int, part: str) -> Items:
    """Return the item in a row of a batch, with the words for a part of it."""
    item = batch.one(row) if len(batch.numbers) > 1 else batch
    sequence = f" in sequence {row}" if row and item is batch else ""
    return item._replace(words=f"{part}{sequence} of {item.words}")
