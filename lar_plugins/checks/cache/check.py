"""The cache check, stage by stage."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from lar import Iteration, Result, Run
from lar.generation.decoding import Decoding
from lar.generation.exact import exact_copy
from lar.generation.judge import StepJudge
from lar.generation.masking import try_masks
from lar.generation.model import LanguageModel
from lar.generation.reading import TextReader
from lar.generation.roles import Role
from lar.generation.situations import Situation, SituationCheck
from lar.results.findings import first_error
from lar.tensors import Array, Value
from lar_plugins.checks.cache.failure import Mismatch, describe_mismatch
from lar_plugins.checks.cache.positions import try_positions
from lar_plugins.checks.cache.result import CHECK, TITLE, describe
from lar_plugins.checks.cache.turns import try_depth, try_turn


class CacheCheck(SituationCheck):
    name, title = CHECK, TITLE

    def clear(self) -> None:
        super().clear()
        self._judge.clear()
        self._counts = {"sequences": 0, "steps": 0, "failures": 0}
        self._errors: list[float] = []
        """The greatest error at each step."""

    def why_not(self, run: Run) -> str | None:
        model = LanguageModel.of(run.model)
        if model.new_tokens < 2:
            return "it needs --generate 2 or more, as only the second step reads the cache"
        if model.export.starter.fixed(Role.TOKENS, 1) == 1:
            return "the model takes one token at a time, so it has no whole pass"
        return None if self.is_required or model.export.has_cache else "the model has no cache"

    def prepare(self, run: Run) -> None:
        model = LanguageModel.of(run.model)
        if not model.export.has_cache:
            run.warn_of_gap(CHECK, "the model has no cache, so the cache check shows only that it is causal")
        self._model = exact_copy(model)
        self._judge = StepJudge(run, self._model)
        self.clear()

    def check(self, run: Run, iteration: Iteration) -> None:
        self._model.checked_inference()
        for inputs in self._model.windows(iteration.inputs):
            if mismatch := self._check(inputs):
                self._counts["failures"] += 1
                call, finding = describe_mismatch(self._model, inputs, mismatch, self._judge, iteration.index)
                with run.progress.in_call(call):
                    run.add_finding(finding)
                break
            if self._is_due(run, iteration):
                self._try_all(run, iteration, inputs)
        if not self.rounds.expects_more and self._model is not run.model:
            self._model.release()

    def situations(self, run: Run, inputs: Mapping[str, Value]) -> Iterator[Situation]:
        model, judge = self._model, self._judge
        reader = TextReader(model.setup, inputs, run.engine.seed)
        yield from try_masks(reader, judge)
        if model.export.has_cache:
            yield try_turn(model, reader, judge)
            yield (deep := try_depth(model, reader, judge))
            if not deep.fault:  # Or it would be the same fault again.
                yield try_positions(reader)

    @property
    def state_name(self) -> str:
        return f"--{CHECK} {self._judge.rule}"

    def state(self) -> dict[str, Any]:
        evidence = self._judge.evidence.state()
        return {**super().state(), **self._counts, "errors": np.array(self._errors), "evidence": evidence}

    def merge(self, state: Mapping[str, Any]) -> None:
        self._counts = {name: count + state[name] for name, count in self._counts.items()}
        self._add_errors(state["errors"].tolist())
        self._judge.evidence.merge(state.get("evidence", {}))
        super().merge(state)

    def result(self, run: Run) -> Result | None:
        if not self._errors:
            return None
        has_evidence = self._judge.require_evidence(run, CHECK, is_required=self.is_required)
        has_failed = bool(self._counts["failures"] or first_error(run.findings, CHECK))
        coverage = self.coverage(run)
        data = {
            "passed": not (has_failed or run.interrupted),
            "coverage": coverage.as_json(),
            "sequences": self._counts["sequences"],
            "steps": self._counts["steps"],
            "max_error": max([*self._errors, *(float(each["error"]) for each in self._tried)]),
            "limit": self._judge.limit if self._judge.has_own_limit else None,
            "errors": self._errors,
            "situations": self._tried,
            "is_blank": not has_evidence,
            "exact_activations": self._model is not run.model,
        }
        return describe(data, coverage, has_failed=has_failed)

    def _check(self, inputs: Mapping[str, Value]) -> Mismatch | None:
        """Check one generation, and return its mismatch if it has one.

        The check goes on past an end token, or a short answer would leave the cache unread.
        """
        decoding = self._model.decoding(inputs, stops=False)
        steps = [np.array(step.logits) for step in decoding.steps()]
        mismatches = []
        for row in range(len(decoding.texts)):
            pairs = zip(steps, _whole_logits(decoding, row, len(steps)), strict=True)
            measured = [self._judge.measure(whole, step[row]) for step, whole in pairs]
            errors = [figures.unmasked.noise_ratio for figures in measured]
            self._add_errors(errors)
            if wrong := [step for step, figures in enumerate(measured) if not self._judge.tolerates(figures)]:
                mismatches.append(Mismatch(wrong[0], row, errors[wrong[0]], len(wrong), decoding))
            self._counts["sequences"] += 1
            self._counts["steps"] += len(steps)
        return min(mismatches, key=lambda mismatch: mismatch.step, default=None)

    def _add_errors(self, errors: Sequence[float]) -> None:
        self._errors = [max(pair) for pair in zip_longest(self._errors, errors, fillvalue=0.0)]


def _whole_logits(decoding: Decoding, row: int, steps: int) -> Iterator[Array]:
    """Yield what each step's logits should be. If only the last token has any, each takes a pass."""
    tokens = decoding.texts[row][:-1]
    if len(logits := decoding.whole_pass(row, tokens)) >= steps:
        yield from logits[-steps:]
    else:
        for left in reversed(range(steps)):
            yield decoding.whole_pass(row, tokens[: len(tokens) - left])[-1]
