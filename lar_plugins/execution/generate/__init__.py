"""--generate and --perplexity: a language or speech model, run token by token."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lar import Flags, Model, Option, Result, Tunable, UsageError
from lar.flags import Trait, integer

DEFAULT_TOKENS = 32
CHECKED_TOKENS = 6
"""For --check_all, whose checks each go through every step."""
MAX_TOKENS = 2**20


def lar_add_flags(flags: Flags) -> None:
    tokens = integer(1, MAX_TOKENS)
    flags.add_value(
        "generate",
        "Have a language model decode up to N tokens.",
        metavar="N",
        parse=tokens,
        common=True,
        setup=True,
    )
    flags.add_value(
        "prompt",
        "The text to generate from. Several make a batch.",
        metavar="TEXT",
        repeat=True,
        setup=True,
        traits=Trait.DATA,
    )
    flags.add_switch("chat", "Put each prompt into the model's chat template.", setup=True)
    flags.add_value(
        "prompt_tokens",
        "Generate from N random tokens, and go on past an end token.",
        metavar="N",
        parse=tokens,
        setup=True,
    )
    flags.add_switch("perplexity", "Score the tokens of --text. --compare does so by itself.", setup=True)
    flags.add_value(
        "window",
        "The tokens that are scored in one pass.",
        metavar="N",
        parse=integer(2, MAX_TOKENS),
        default=512,
        setup=True,
    )


def lar_before_options(path: Path, flags: Flags) -> None:
    if flags["generate"] or flags["perplexity"]:
        return
    scores = flags.has(Trait.TEXT) and flags.has(Trait.SECOND_MODEL)
    if flags.has(Trait.GENERATES) or any(flags[name] for name in ("prompt", "prompt_tokens", "chat")):
        _imply_generation(path, flags)
    elif flags.has(Trait.ALL_CHECKS) and not (scores or flags["lite"] or path.is_dir()):
        from lar.generation.drivable import why_undrivable
        from lar.generation.files import needs_source

        # Values for one file are those of a single call, unless they are a text or an encoder's.
        is_one_call = {*flags.given_with(Trait.DATA)} - {"tokenizer"} and not flags.has(Trait.TEXT)
        if not why_undrivable(path) and (not is_one_call or needs_source(path)):
            _imply_generation(path, flags)
    elif scores or path.is_dir():
        from lar.generation.files import is_language_model, needs_source

        if is_language_model(path) and scores and not needs_source(path):
            flags.assign("perplexity", "true")
        elif is_language_model(path) and path.is_dir():
            _imply_generation(path, flags)


def _imply_generation(path: Path, flags: Flags) -> None:
    """Set --generate: a recording goes on to its end, but a text might go on for long, and gets a few."""
    from lar.generation.settings import is_whisper

    is_recording = flags.given_with(Trait.DATA) and is_whisper(path)
    count = MAX_TOKENS if is_recording else CHECKED_TOKENS if flags.has(Trait.ALL_CHECKS) else DEFAULT_TOKENS
    flags.assign("generate", str(count))


def lar_open_model(path: Path, flags: Flags) -> Model | None:
    if not (flags["generate"] or flags["perplexity"]):
        return None
    if flags["lite"]:
        raise UsageError("generation reads the model's graph, so it excludes --lite")
    from lar.generation.model import LanguageModel

    model = LanguageModel(path, flags["generate"] or 0)
    model.takes_any_length = bool(flags.given_with(Trait.DATA))
    return model


def lar_create_option(flags: Flags) -> Option | None:
    if flags["generate"] and flags["perplexity"]:
        raise UsageError("--generate and --perplexity exclude each other")
    if flags["generate"]:
        from lar_plugins.execution.generate.option import Generation

        return Generation(first_default=DEFAULT_TOKENS if flags["generate"] == MAX_TOKENS else None)
    if flags["perplexity"]:
        from lar_plugins.execution.generate.option import Perplexity

        return Perplexity()
    if flags.given("window"):
        raise UsageError("--window does nothing without --perplexity, or --compare with --text")
    return None


def lar_tunables(flags: Flags) -> list[Tunable]:
    def axis(flag: str, *names: str) -> Tunable:
        return Tunable([flag, *names], lambda size: {flag: size}, counts_items=True, most=MAX_TOKENS)

    return [axis("prompt_tokens", "prompt", "depth"), axis("generate")] if flags["generate"] else []


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    from lar_plugins.execution.generate import result

    if "generation" in report:
        yield result.describe_generation(report["generation"], report.get("timing", {}).get("callers", 1))
    if "perplexity" in report:
        yield result.describe_perplexity(report["perplexity"])
