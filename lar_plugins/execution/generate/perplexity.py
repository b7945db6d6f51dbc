"""Scoring a text, window by window."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lar import Iteration, Run, UsageError, hookimpl, text
from lar.generation.scoring import perplexity
from lar_plugins.execution.generate.option import LanguageOption
from lar_plugins.execution.generate.prompts import open_windows
from lar_plugins.execution.generate.result import describe_perplexity

KEY = "perplexity"


class Perplexity(LanguageOption):
    def __init__(self) -> None:
        self._sums = {"surprisal": 0.0, "tokens": 0, "windows": 0}

    def lar_configure(self, run: Run) -> None:
        run.inputs.scores_text = run.plugins.checks_outputs = True
        for name in filter(run.flags.given, ("prompt", "prompt_tokens", "chat")):
            raise UsageError(f"--{name} does nothing with --perplexity, which scores the text as it is")

    def lar_after_load(self, run: Run) -> None:
        run.feed = self._windows = open_windows(run, self._model)

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        if iteration.index < self._windows.iterations:
            found = np.asarray(iteration.outputs["surprisals"])
            self._add({"surprisal": float(found.sum(dtype=np.float64)), "tokens": found.size, "windows": 1})

    def lar_save_state(self) -> Mapping[str, Any]:
        return {"--perplexity": dict(self._sums)}

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        self._sums = dict(states["--perplexity"])

    def lar_merge_state(self, states: Mapping[str, Any]) -> None:
        self._add(states["--perplexity"])

    @hookimpl(tryfirst=True)
    def lar_add_results(self, run: Run) -> None:
        if not (tokens := int(self._sums["tokens"])):
            return
        windows, done = self._windows, int(self._sums["windows"])
        coverage = run.coverage(KEY, done)
        data = {
            KEY: perplexity(self._sums["surprisal"], tokens),
            "tokens": tokens,
            "window": windows.window,
            "coverage": coverage.as_json(),
        }
        share = (
            f"{done:,} of {windows.iterations:,} windows" if coverage.share else text.count(done, "window")
        )
        run.add_result(replace(describe_perplexity(data, f"of {windows.path} in {share}"), coverage=coverage))
        self._warn_unless_causal(run)

    def _add(self, sums: Mapping[str, float]) -> None:
        self._sums = {name: total + sums[name] for name, total in self._sums.items()}
