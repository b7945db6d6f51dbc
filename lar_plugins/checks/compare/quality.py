"""Comparing two language models by their logits: on a text, and on what the model generates."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from lar import Finding, Iteration, Need, Option, Rounds, Run, UsageError, text
from lar.context.coverage import measure_coverage, warn_of_gap
from lar.generation.export import TOKENS
from lar.generation.model import LOGITS, LanguageModel
from lar.generation.scoring import score_window, surprisals
from lar.inputs.keys import TEXT_WINDOWS
from lar.judging.figures import OutputFigures
from lar.judging.float16 import warn_if_flattered
from lar.judging.keys import COMPARES_VALUES, REFERENCE
from lar.judging.outputs import OutputJudge
from lar.references.named import OF_A_FLAVOUR, NamedReference
from lar.tensors import Array, Discrepancy, Value
from lar_plugins.checks.compare import partings, quality_summary
from lar_plugins.checks.compare.token_sums import TokenSums

CHECK = "compare"
GENERATED = "generated logits"
"""What the logits of the generation are called if a text is scored too."""
TOKENS_TRIED = 64


class Quality(Option):
    executor_needs = (Need.ONE_DEVICE,)

    def __init__(self, spec: str) -> None:
        self._spec, self._rounds = spec, Rounds()
        self._sums: defaultdict[str, TokenSums] = defaultdict(TokenSums)
        self._partings: list[dict[str, Any]] = []
        self._sets = 0

    def lar_configure(self, run: Run) -> None:
        run.stash[COMPARES_VALUES] = run.plugins.checks_outputs = True

    def lar_before_load(self, run: Run) -> None:
        if OF_A_FLAVOUR.match(self._spec):
            raise UsageError(
                f"--compare {self._spec} works on single calls, and not token by token",
                "Give it one .onnx file, without --text and the flags for generation.",
            )
        self._reference = NamedReference(run, CHECK, self._spec, run.flags["compare_provider_option"])
        self._judge = OutputJudge(run, CHECK)
        run.stash[REFERENCE] = self._reference
        assert isinstance(run.model, LanguageModel) and isinstance(self._reference.model, LanguageModel)
        self._model, self._other = run.model, self._reference.model
        self._state_name = f"--compare {self._reference.identity} {run.tolerance}{self._judge.gates.scope}"
        if self._judge.gates.ignores(LOGITS):
            raise UsageError(
                "--compare_ignore leaves nothing to compare: of a language model, that is the logits"
            )
        if not self._model.new_tokens:
            self._model.internal = {LOGITS}

    def lar_before_compile(self, run: Run) -> None:
        self._other.new_tokens = self._model.new_tokens
        self._reference.load()
        for model in (self._model, self._other):
            warn_if_flattered(run, model)
        if self._reference.is_itself:
            itself = f"--compare {self._spec} is the model as it runs anyway, so it is compared with itself"
            warn_of_gap(run, CHECK, itself)
        ours, theirs = self._model.tokenizer, self._other.tokenizer
        tried = np.linspace(0, (self._model.export.vocabulary or TOKENS_TRIED) * 0.9, TOKENS_TRIED, dtype=int)
        if ours and theirs and ours.decode(tried.tolist()) != theirs.decode(tried.tolist()):
            raise UsageError(
                f"--compare: {theirs.path} has other tokens than {ours.path}, so no logit would match"
            )
        open_windows = run.stash[TEXT_WINDOWS]
        can_score = open_windows and not (self._model.export.source or run.progress.is_on_worker)
        self._windows = open_windows() if open_windows and can_score else None
        self._generated = GENERATED if open_windows and not self._model.export.source else LOGITS

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        # They go no further: not to the driver of a cluster, and not into a file.
        logits = iteration.outputs.pop(LOGITS, None)
        for due in self._rounds.due(run, iteration):
            if self._model.new_tokens:
                self._follow(run, due)
            else:
                self._score(run, due, np.asarray(logits), self._judge.item_of(due.index))
            self._sets += 1

    def lar_save_state(self) -> Mapping[str, Any]:
        sums = {name: each.state() for name, each in self._sums.items()}
        state = {
            "sets": self._sets,
            "outputs": self._judge.state(),
            "sums": sums,
            "partings": list(self._partings),
        }
        return {self._state_name: state}

    def lar_restore_state(self, run: Run, states: Mapping[str, Any]) -> None:
        self._sets, self._judge, self._partings = 0, OutputJudge(run, CHECK), []
        self._sums.clear()
        self.lar_merge_state(states)

    def lar_merge_state(self, states: Mapping[str, Any]) -> None:
        state = states[self._state_name]
        self._sets += state["sets"]
        self._judge.merge(state["outputs"])
        self._partings += state["partings"]
        for name, sums in state["sums"].items():
            self._sums[name].merge(sums)

    def lar_after_run(self, run: Run) -> None:
        if not self._sets:
            return
        if self._windows:
            self._score_text(run)
        if self._other.ignores_device:
            warn_of_gap(
                run, CHECK, f"{self._spec} takes none of the model's nodes, so the reference ran on the CPU"
            )
        outputs = [
            entry | {"is_scores": True} | self._sums[entry["name"]].as_json()
            for entry in self._judge.conclude(self._spec)
        ]
        coverage = measure_coverage(run, CHECK, self._sets)
        run.report[CHECK] = section = {
            "reference": self._spec,
            **run.tolerance.as_json(),
            "gates": self._judge.gates.bounds,
            "outputs_only": True,
            "passed": all(output["passed"] for output in outputs) and not run.interrupted,
            "coverage": coverage.as_json(),
            "sets": self._sets,
            "outputs": sorted(outputs, key=lambda output: output["name"] != LOGITS),
            "tensors": [],
            **({"generation": self._partings} if self._model.new_tokens else {}),
        }
        run.console.show(*quality_summary.render(section, str(run.tolerance), coverage))

    def _score_text(self, run: Run) -> None:
        windows = self._windows
        assert windows
        with run.console.progress("scoring the text", windows.iterations) as advance:
            for number in range(windows.iterations):
                if run.stopped:
                    left = f"{windows.iterations - number:,} of {text.count(windows.iterations, 'window')}"
                    warn_of_gap(run, CHECK, f"the run stopped with {left} of the text not scored")
                    return
                window = Iteration(number, dict(windows.inputs(number)))
                item = {"item": number, "source": windows.locate(number)[1]}
                self._score(run, window, score_window(self._model.setup, window.inputs), item)
                advance()

    def _score(self, run: Run, window: Iteration, ours: Array, item: Mapping[str, Any]) -> None:
        with self._reference.blamed():
            self._other.inference()
            theirs = score_window(self._other.setup, window.inputs)
        discrepancy = self._add(run, LOGITS, theirs, ours, item)
        if not discrepancy.mismatch:
            tokens = np.asarray(window.inputs[TOKENS])[0]
            self._sums[LOGITS].add_surprisals(surprisals(ours, tokens), surprisals(theirs, tokens))
        self._fail_at_once(run, LOGITS, discrepancy, window.index if not self._windows else None)

    def _follow(self, run: Run, iteration: Iteration) -> None:
        """The reference is led along the model's text, so that every step can be compared."""
        name, item = self._generated, self._judge.item_of(iteration.index)
        whole = OutputFigures.empty(run.tolerance)

        def compare(theirs: Array, ours: Array, tokens: Array, place: tuple[int, int]) -> None:
            figures = OutputFigures.of(theirs, ours, run.tolerance, place)
            whole.merge(figures)
            if not figures.discrepancy.mismatch:
                self._sums[name].add_divergences(figures.divergences)
                self._sums[name].add_surprisals(
                    *(surprisals(side[np.newaxis], tokens) for side in (ours, theirs))
                )

        for inputs in self._model.windows(iteration.inputs):
            self._partings += partings.follow(self._model, self._reference, inputs, compare)
        self._judge.add_figures(name, [(item, whole)])
        self._fail_at_once(run, name, whole.discrepancy, iteration.index)

    def _add(self, run: Run, name: str, theirs: Value, ours: Value, item: Mapping[str, Any]) -> Discrepancy:
        figures = OutputFigures.of(theirs, ours, run.tolerance)
        self._sums[name].add_divergences(figures.divergences)
        return self._judge.add_figures(name, [(dict(item), figures)])[0]

    def _fail_at_once(self, run: Run, name: str, discrepancy: Discrepancy, iteration: int | None) -> None:
        """Add the finding of an output that has failed the tolerance.

        The tolerance judges if no gate was given, and it always judges a NaN or another shape.
        """
        if name not in self._judge.failed or any(
            found.check == CHECK and found.tensor == name for found in run.findings
        ):
            return
        lines = text.table(discrepancy.rows("against"), indent=0)
        if not self._judge.gates.bounds and np.isfinite(discrepancy.noise_ratio):
            lines.append("Rounding and quantisation always move the logits a little. Set how much with")
            lines.append("--max_kl, --min_agreement or --min_snr.")
        message, data = (
            f"{name} differs from {self._spec}",
            {"reference": self._spec, **discrepancy.evidence()},
        )
        was_stopped = run.stopped
        run.add_finding(Finding(CHECK, "error", message, name, iteration=iteration, details=lines, data=data))
        run.stopped = was_stopped  # The figures are wanted for the whole text, also of a model that differs.
