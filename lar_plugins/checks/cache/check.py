"""The cache check, stage by stage."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from lar import Finding, Iteration, Need, Option, Rounds, Run, UsageError, text
from lar.context.coverage import measure_coverage, warn_of_gap
from lar.generation.decoding import Decoding
from lar.generation.model import LanguageModel
from lar.generation.roles import Role
from lar.graph import modules
from lar.judging.float16 import warn_if_flattered
from lar.tensors import Array, Value
from lar_plugins.checks.cache import exact
from lar_plugins.checks.cache.judge import LogitJudge
from lar_plugins.checks.cache.locate import Mismatch, explain
from lar_plugins.checks.cache.summary import CHECK, render


class CacheCheck(Option):
    executor_needs = (Need.ONE_DEVICE, Need.WHOLE_GRAPH)

    def __init__(self) -> None:
        self._rounds = Rounds()
        self._counts = {"sets": 0, "sequences": 0, "steps": 0, "failures": 0}
        self._errors: list[float] = []
        """The greatest error at each step."""

    def lar_configure(self, run: Run) -> None:
        run.plugins.checks_outputs = True

    def lar_after_outspec(self, run: Run) -> None:
        model = run.model
        assert isinstance(model, LanguageModel)
        if model.new_tokens < 2:
            raise UsageError(
                "--check_cache needs --generate 2 or more, as only the second step reads the cache"
            )
        if model.export.starter.fixed(Role.TOKENS, 1) == 1:
            raise UsageError(
                f"--check_cache: {model.path} takes one token at a time, so it has no whole pass"
            )
        if not model.export.has_cache:
            warn_of_gap(run, CHECK, "the model has no cache, so the cache check shows only that it is causal")
        warn_if_flattered(run, model)
        graphs = [part.model.graph for part in model.export.parts]
        if exact.can_help(graphs):
            run.note(
                "--check_cache runs a copy that does not quantise its activations, as that noise hides faults"
            )
            model = model.derive(exact.ExactActivations())
            graphs = [part.model.graph for part in model.export.parts]
        self._model, self._judge = model, LogitJudge(run, graphs)
        self._is_noisy = exact.quantises_activations(graphs)

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        for due in self._rounds.due(run, iteration):
            self._counts["sets"] += 1
            self._model.inference()
            for inputs in self._model.windows(due.inputs):
                if mismatch := self._check(inputs):
                    self._counts["failures"] += 1
                    self._fail(run, Iteration(due.index, dict(inputs)), mismatch)
                    break
            if not self._rounds.expects_more and self._model is not run.model:
                self._model.release()

    def lar_save_state(self) -> Mapping[str, Any]:
        return {f"--{CHECK} {self._judge.rule}": {**self._counts, "errors": np.array(self._errors)}}

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        self._counts, self._errors = dict.fromkeys(self._counts, 0), []
        self.lar_merge_state(states)

    def lar_merge_state(self, states: Mapping[str, Any]) -> None:
        state = states[f"--{CHECK} {self._judge.rule}"]
        self._counts = {name: count + state[name] for name, count in self._counts.items()}
        self._add_errors(state["errors"].tolist())

    def lar_after_run(self, run: Run) -> None:
        if not (counts := self._counts)["sets"]:
            run.console.show(f"{CHECK}: nothing was checked before the run stopped")
            return
        coverage, worst = measure_coverage(run, CHECK, counts["sets"]), max(self._errors)
        run.report[CHECK] = {
            "passed": not (counts["failures"] or run.interrupted),
            "coverage": coverage.as_json(),
            "sequences": counts["sequences"],
            "steps": counts["steps"],
            "max_error": worst,
            "limit": self._judge.limit if self._judge.is_own else None,
            "errors": self._errors,
            "exact_activations": self._model is not run.model,
        }
        run.console.show(
            *render(run.report[CHECK], "" if counts["failures"] else coverage.passed, self._judge.rule)
        )

    def _check(self, inputs: Mapping[str, Value]) -> Mismatch | None:
        """Check one generation, and return its mismatch if it has one.

        The check goes on past an end token, or a short answer would leave the cache unread.
        """
        decoding = self._model.decoding(inputs, stops=False)
        steps = [np.array(step.logits) for step in decoding.steps()]
        mismatches = []
        for row in range(len(decoding.texts)):
            pairs = zip(steps, _whole_logits(decoding, row, len(steps)), strict=True)
            verdicts = [self._judge.judge(whole, step[row]) for step, whole in pairs]
            self._add_errors([error for error, _ in verdicts])
            wrong = [number for number, (_, is_sound) in enumerate(verdicts) if not is_sound]
            mismatches += (
                [Mismatch(wrong[0], row, verdicts[wrong[0]][0], len(wrong), decoding)] if wrong else []
            )
            self._counts["sequences"] += 1
            self._counts["steps"] += len(steps)
        return min(mismatches, key=lambda mismatch: mismatch.step, default=None)

    def _add_errors(self, errors: Sequence[float]) -> None:
        self._errors = [max(pair) for pair in zip_longest(self._errors, errors, fillvalue=0.0)]

    def _fail(self, run: Run, iteration: Iteration, mismatch: Mismatch) -> None:
        found = explain(self._model, iteration.inputs, mismatch, self._judge)
        node, steps = found.tensor.producer if found.tensor else None, self._model.new_tokens
        rows = [("error", f"{mismatch.error:.3g} of the logits' spread; {self._judge.rule}")]
        rows.append(
            (
                "steps",
                f"{mismatch.steps:,} of {steps:,} differ"
                + f" in sequence {mismatch.row}" * (len(mismatch.decoding.texts) > 1),
            )
        )
        if found.tensor and node:
            differs = "is known to differ" if found.suspects else "differs"
            rows.append(("node", f"{node.name} ({node.op_type}) is the first whose result {differs}"))
            rows += [
                *modules.rows(node.module),
                ("tensor", found.tensor.label),
                *text.labelled("in", found.places),
            ]
        noisy = [
            "The model quantises its activations, which alone can cause this. --maxerr sets another limit."
        ]
        finding = Finding(
            CHECK,
            "error",
            f"the logits of step {mismatch.step} differ from those of one pass over the whole text",
            found.tensor.name if found.tensor else None,
            node.name if node else None,
            node.op_type if node else None,
            iteration.index,
            [*text.table(rows, indent=0), *found.lines, *noisy * self._is_noisy],
            {"sequence": mismatch.row, "error": mismatch.error, "suspects": found.suspects},
        )
        with run.progress.in_call(found.call):
            run.add_finding(finding)


def _whole_logits(decoding: Decoding, row: int, steps: int) -> Iterator[Array]:
    """Yield what each step's logits should be. If only the last token has any, each takes a pass."""
    tokens = decoding.texts[row][:-1]
    if len(logits := decoding.whole_pass(row, tokens)) >= steps:
        yield from logits[-steps:]
    else:
        yield from (
            decoding.whole_pass(row, tokens[: len(tokens) - left])[-1] for left in reversed(range(steps))
        )
