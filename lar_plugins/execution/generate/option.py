"""Generating, and scoring a text window by window, stage by stage."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from lar import Finding, Iteration, Option, Run, UsageError, hookimpl, text
from lar.flags import Trait
from lar.generation.decoding import group_rows, read_prompts
from lar.generation.model import ENDED, LanguageModel
from lar.generation.scoring import perplexity
from lar.generation.settings import settings_file
from lar.timing.measure import peak_memory
from lar_plugins.execution.generate import prompts
from lar_plugins.execution.generate.result import describe_generation, describe_perplexity
from lar_plugins.execution.generate.tally import GenerationTally

CHECK = "generation"
ACAUSAL = 0.1
"""The share by which a token's logits may change with the next token. Quantised activations give a little."""
PERPLEXITY = "perplexity"


class LanguageOption(Option):
    """What generating and scoring have in common."""

    def lar_before_load(self, run: Run) -> None:
        self._model = LanguageModel.of(run.model)
        self._model.preprocessing = run.inputs.preprocessing
        self._model.preprocessing.is_chat = run.flags["chat"]
        for file in self._model.files:
            run.protect(file)

    def _warn_unless_causal(self, run: Run) -> None:
        """Warn if a token sees later ones. A masked model such as BERT looks like a plain decoder."""
        model = self._model
        if model.export.has_cache or model.export.source or run.executor.is_remote or run.interrupted:
            return
        decoding = model.decoding(run.inputs.sets[0])
        start = decoding.prompts[0][0]
        one, other = (decoding.whole_pass(0, [start, last]).astype(np.float64) for last in (0, 1))
        if len(one) == 2 and np.std(one[0] - other[0]) > ACAUSAL * np.std(one[0]):
            message = (
                "a token's logits change with the token after it, so this is not a causal language model"
            )
            run.add_finding(
                Finding(CHECK, "warning", message, details=["Its text and its scores mean nothing."])
            )


class Generation(LanguageOption):
    def __init__(self, first_default: int | None) -> None:
        """`first_default` is the implied --generate, if a job with inputs of version 1 had another."""
        self._tally, self._first_default = GenerationTally(), first_default

    def lar_configure(self, run: Run) -> None:
        run.pace.is_generation = True
        self._note = cache(run.note)

    def lar_before_load(self, run: Run) -> None:
        super().lar_before_load(run)
        flags = run.flags
        if run.inputs.version == 1:
            self._model.takes_any_length = False
            flags.assign("generate", str(self._first_default or flags["generate"]))
        self._model.preprocessing.keeps_whole = lambda: self._model.takes_any_length
        # Each step has other shapes, so the engine would make and keep a plan of the memory for each.
        run.engine.attributes.setdefault("enable_mem_pattern", False)
        run.inputs.fallbacks.append(partial(self._supply_prompts, run))
        run.progress.identity |= {"--generate": flags["generate"], "--chat": flags["chat"]}
        if run.inputs.text_files and flags.has(Trait.SECOND_MODEL):
            run.inputs.text_windows = partial(prompts.open_windows, run, self._model)
            run.inputs.scores_text = bool(flags["prompt"] or flags["prompt_tokens"])

    def _supply_prompts(self, run: Run) -> None:
        model, rules = self._model, self._model.setup.rules
        model.limit_tokens(run.flags["generate"])  # A sweep has set it by now.
        # No check's verdict depends on which tokens are chosen.
        if rules.unsupported and not run.checks_all:
            raise UsageError(
                f"lar cannot apply {text.listing(rules.unsupported)} of {settings_file(model.path)}",
                "That may change the tokens. To generate without it, take it out of the file.",
            )
        prompts.supply_prompts(run, model)
        if model.stops and not rules.ends:
            run.note("no file beside the model names its end token, so every text has all its tokens")
        if ignored := [*rules.ignored, *rules.unsupported]:
            run.note(f"lar decodes greedily, so it ignores the model's {text.listing(ignored)}")
        if not model.export.has_cache:
            run.note("the model has no cache, so each step runs over the whole text")

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        assert iteration.phases
        tokens = np.asarray(iteration.outputs["tokens"])
        self._tally.add_times(iteration.phases, int(np.count_nonzero(tokens[:, 1:] != ENDED)))
        if self._model.cut_windows:
            limit = text.count(self._model.new_tokens, "token")
            run.warn_of_gap(
                "data", f"a window's text is cut off after {limit}, so some speech may be missing"
            )
        if iteration.index < (run.feed.iterations if run.feed else len(run.inputs.sets)):
            self._keep(run, iteration)

    def lar_save_state(self) -> Mapping[str, Any]:
        return {"--generate": self._tally.state()}

    def lar_restore_state(self, states: Mapping[str, Any]) -> None:
        self._tally = GenerationTally()
        self.lar_merge_state(states)

    def lar_merge_state(self, states: Mapping[str, Any]) -> None:
        self._tally.merge(states["--generate"])

    # First, as other plugins build on these figures, and would add to the memory.
    @hookimpl(tryfirst=True)
    def lar_add_results(self, run: Run) -> None:
        model, export = self._model, self._model.export
        if not self._tally.prefill_ns:
            return
        data = {
            **self._tally.as_json(has_encoder=export.encoder is not None),
            "max_new_tokens": model.new_tokens,
            "files": [file.name for file in model.files],
            "cache": "shared" if export.shared else "passed on" if export.has_cache else "none",
            "peak_memory_bytes": None if run.executor.is_remote else peak_memory(),
        }
        run.add_result(describe_generation(data, run.pace.callers))
        self._warn_unless_causal(run)

    def _keep(self, run: Run, iteration: Iteration) -> None:
        model, tally = self._model, self._tally
        given = read_prompts(model.export, iteration.inputs)
        for prompt, row in zip(given, np.asarray(iteration.outputs["tokens"]).tolist(), strict=True):
            tally.tokens.append(new := [token for token in row if token != ENDED])
            tally.texts.append(model.text_of(new, after=prompt))
            tally.prompt_lengths.append(len(prompt))
        if len(group_rows(model.export, given)) > 1:
            self._note(
                "this export cannot take these prompts in one padded batch, so they run in smaller ones"
            )
        is_broken = ~np.isfinite(np.asarray(iteration.outputs["token_logits"])).all(0)
        if is_broken.any() and not any(finding.check == CHECK for finding in run.findings):
            message = f"the logits of step {is_broken.argmax()} are not finite, so its text means nothing"
            advice = ["--range inf names the node at which that starts."]
            run.add_finding(Finding(CHECK, "warning", message, iteration=iteration.index, details=advice))


class Perplexity(LanguageOption):
    def __init__(self) -> None:
        self._sums = {"surprisal": 0.0, "tokens": 0, "windows": 0}

    def lar_configure(self, run: Run) -> None:
        run.inputs.scores_text = run.plugins.checks_outputs = True
        for name in filter(run.flags.given, ("prompt", "prompt_tokens", "chat")):
            raise UsageError(f"--{name} does nothing with --perplexity, which scores the text as it is")

    def lar_after_load(self, run: Run) -> None:
        run.feed = self._windows = prompts.open_windows(run, self._model)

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
        coverage = run.coverage(PERPLEXITY, done)
        data = {
            PERPLEXITY: perplexity(self._sums["surprisal"], tokens),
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
