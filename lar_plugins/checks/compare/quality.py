"""Comparing two language models by their logits: on a text, and on what the model generates."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from lar import Finding, Iteration, Need, Result, Run, UsageError, text
from lar.generation.export import TOKENS
from lar.generation.model import LOGITS, LanguageModel
from lar.generation.scoring import score_window
from lar.generation.windows import TextWindows
from lar.judging import Items, OutputFigures, items_of
from lar.references.named import OF_A_FLAVOUR
from lar.tensors import Array
from lar_plugins.checks.compare import partings
from lar_plugins.checks.compare.base import ReferenceCheck
from lar_plugins.checks.compare.result import CHECK, describe
from lar_plugins.checks.compare.token_sums import TokenSums

GENERATED = "generated logits"
"""What the logits of the generation are called if a text is scored too."""
TOKENS_TRIED = 64


class Quality(ReferenceCheck):
    flavours = ("generation",)
    executor_needs = (Need.ONE_DEVICE,)

    def lar_before_load(self, run: Run) -> None:
        if OF_A_FLAVOUR.match(spec := str(run.flags[CHECK])):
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

    def prepare(self, run: Run) -> None:
        self._other.new_tokens = self._model.new_tokens
        super().prepare(run)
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

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        # They go no further: not to the driver of a cluster, and not into a file.
        logits = iteration.outputs.pop(LOGITS, None)
        for due in self.rounds.due(run, iteration):
            if self._model.new_tokens:
                self._follow(run, due)
            else:
                self._score(run, due, np.asarray(logits), items_of(run, due.index))
            self.sets_checked += 1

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
        return describe(data, self.coverage(run))

    def state(self) -> dict[str, Any]:
        sums = {name: sums.state() for name, sums in self._sums.items()}
        return {"outputs": self._judge.state(), "sums": sums, "partings": [*self._partings]}

    def clear(self) -> None:
        self._judge.clear()
        self._sums = defaultdict[str, TokenSums](TokenSums)
        self._partings: list[dict[str, Any]] = []

    def merge(self, state: Mapping[str, Any]) -> None:
        self._judge.merge(state["outputs"])
        self._partings += state["partings"]
        for name, sums in state["sums"].items():
            self._sums[name].merge(sums)

    def _score_text(self, run: Run, windows: TextWindows) -> None:
        with run.console.progress("scoring the text", windows.iterations) as advance:
            for number in range(windows.iterations):
                if run.stopped:
                    left = f"{windows.iterations - number:,} of {text.count(windows.iterations, 'window')}"
                    run.warn_of_gap(CHECK, f"the run stopped with {left} of the text not scored")
                    return
                window = Iteration(number, dict(windows.inputs(number)))
                item = Items(range(number, number + 1), windows.locate(number)[1])
                self._score(run, window, score_window(self._model.setup, window.inputs), item)
                advance()

    def _score(self, run: Run, window: Iteration, ours: Array, item: Items) -> None:
        with self._reference.blamed():
            self._other.inference()
            theirs = score_window(self._other.setup, window.inputs)
        figures = self._judge.measure(theirs, ours)
        self._sums[LOGITS].add(figures, ours, theirs, np.asarray(window.inputs[TOKENS])[0])
        self._submit(run, LOGITS, item, figures, None if self._windows else window.index)

    def _follow(self, run: Run, iteration: Iteration) -> None:
        """Lead the reference along the model's text, so that every step can be compared."""
        name, whole = self._generated, OutputFigures.empty(run.tolerance)

        def compare(theirs: Array, ours: Array, tokens: Array, place: tuple[int, int]) -> None:
            whole.merge(figures := self._judge.measure(theirs, ours, place))
            self._sums[name].add(figures, ours[np.newaxis], theirs[np.newaxis], tokens)

        for inputs in self._model.windows(iteration.inputs):
            self._partings += partings.follow(self._model, self._reference, inputs, compare)
        self._submit(run, name, items_of(run, iteration.index), whole, iteration.index)

    def _submit(
        self, run: Run, name: str, item: Items, figures: OutputFigures, iteration: int | None
    ) -> None:
        """Give an item to the judge, and add a finding if it is the first to fail the tolerance.

        The tolerance judges if no gate was given, and it always judges a NaN or another shape.
        """
        has_failed, discrepancy = self._judge.add_figures(name, figures, item), figures.discrepancy
        if not has_failed or any((found.check, found.tensor) == (CHECK, name) for found in run.findings):
            return
        lines = text.table(discrepancy.rows("against"), indent=0)
        if not self._judge.gates.bounds and np.isfinite(discrepancy.noise_ratio):
            lines.append("Rounding and quantisation always move the logits a little. Set how much with")
            lines.append("--max_kl, --min_agreement or --min_snr.")
        data = {"reference": self._spec, **discrepancy.evidence()}
        message, was_stopped = f"{name} differs from {self._spec}", run.stopped
        run.add_finding(Finding(CHECK, "error", message, name, iteration=iteration, details=lines, data=data))
        run.stopped = was_stopped  # The figures are wanted for the whole text, also of a model that differs.
