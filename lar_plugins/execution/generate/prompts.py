"""Where the prompts come from, if neither --input nor a feed gives them."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from lar import Run, UsageError, text
from lar.generation.export import TOKENS
from lar.generation.model import LanguageModel
from lar.generation.rows import prompt_inputs
from lar.generation.windows import TextWindows

DEFAULT_PROMPT_TOKENS = 16
SMALL_VOCABULARY = 2
"""Any model has this many tokens, in case its graph does not tell."""


def supply_prompts(run: Run, model: LanguageModel) -> None:
    flags, origins = run.flags, run.inputs.origins
    given = [f"--{name}" for name in ("prompt", "prompt_tokens") if flags[name]]
    if not model.export.takes_text:
        if given or flags["chat"]:
            takes = text.listing([port.name for port in model.signature.inputs])
            flag = given[0] if given else "--chat"
            raise UsageError(
                f"{flag}: the model's encoder takes {takes}, and no text", "Give that with --input."
            )
        return
    given += [origins[TOKENS]] if TOKENS in origins else []
    if len(given) > 1:
        raise UsageError(f"the prompt is given twice: by {given[0]} and by {given[1]}")
    if flags["chat"] and not (flags["prompt"] or run.inputs.text_files):
        raise UsageError("--chat does nothing without --prompt or --text")
    if TOKENS in origins:
        return
    batch = run.inputs.batch_size
    if flags["prompt"]:
        prompts, origin = _tokenise(run, model, flags["prompt"], batch), "--prompt"
    else:
        length, origin = flags["prompt_tokens"] or DEFAULT_PROMPT_TOKENS, "--prompt_tokens"
        vocabulary = model.export.vocabulary or SMALL_VOCABULARY
        random = np.random.default_rng(run.engine.seed)
        prompts = random.integers(vocabulary, size=(batch or 1, length)).tolist()
        model.stops = False
        if not given:
            run.note(f"the prompt is {length} random tokens; give one with --prompt, --input or --text")
    values = prompt_inputs(prompts)
    run.inputs.sets = [values | others for others in run.inputs.sets]
    origins |= dict.fromkeys(values, origin)


def open_windows(run: Run, model: LanguageModel) -> TextWindows:
    """Return the windows of --text, which are no longer than the model can take."""
    files: Sequence[Path] = run.inputs.text_files
    if len(files) != 1:
        raise UsageError(f"scoring takes one file with --text, and was given {len(files) or 'none'}")
    window = run.flags["window"]
    if not run.flags.given("window"):
        window = min(filter(None, (window, model.export.most_positions, model.setup.rules.context)))
    tokenizer = model.preprocessing.tokenizer
    windows = TextWindows(files[0], tokenizer, window)
    run.cleanup.callback(windows.close)
    return windows


def _tokenise(run: Run, model: LanguageModel, texts: Sequence[str], batch: int | None) -> list[list[int]]:
    tokenizer = model.preprocessing.tokenizer
    if batch and batch < len(texts):
        raise UsageError(f"--batch_size {batch} has no room for {len(texts)} prompts", "--text takes many.")
    prompts = [tokenizer.encode(words) for words in texts]
    if not all(prompts):
        raise UsageError(f"--prompt {texts[prompts.index([])]!r} gives no tokens")
    return list(islice(cycle(prompts), batch or len(prompts)))
