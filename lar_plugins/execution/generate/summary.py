"""The texts and the figures of a generation, for the terminal."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import text

TEXTS_SHOWN = 4
WIDTH = 64
_CACHE = {"shared": "in place", "passed on": "passed from step to step"}


def render(section: Mapping[str, Any], callers: int) -> list[str]:
    tokens, rows = section["tokens"], list[tuple[str, str]]()
    for number, (new, words) in enumerate(zip(tokens[:TEXTS_SHOWN], section["text"], strict=False)):
        label = ("tokens" if words is None else "text") + f" {number}" * (len(tokens) > 1)
        shown = " ".join(map(str, new)) if words is None else f'"{text.printable(words)}"'
        rows += text.labelled(label, textwrap.wrap(shown, WIDTH, drop_whitespace=True))
    if len(tokens) > TEXTS_SHOWN:
        rows.append(("", f"and {len(tokens) - TEXTS_SHOWN:,} more; --report has all"))
    return [f"generation: {extent(section)}", *text.table([*rows, *figures(section, callers)])]


def figures(section: Mapping[str, Any], callers: int) -> Iterator[tuple[str, str]]:
    first, steps = text.duration(section["first_token_ms"]), section["per_token"]
    if section["encode_ms"] is not None:
        first += (
            f" (encode {text.duration(section['encode_ms'])}, prefill {text.duration(section['prefill_ms'])})"
        )
    yield "first token", first + " (prefill)" * (section["encode_ms"] is None)
    if steps["iterations"]:
        spread = (
            f"{name} {text.duration(ms)}" for name in ("min", "p90", "max") if (ms := steps[f"{name}_ms"])
        )
        yield "each token", f"median {text.duration(steps['median_ms'])} ({', '.join(spread)})"
        whose = ", for each caller" * (callers > 1)
        yield "speed", f"{text.rate(section['tokens_per_second'])} tokens/s after the first{whose}"
    if kept := _CACHE.get(section["cache"]):
        yield "cache", f"{text.size(section['cache_bytes'])}, {kept}"
    if section["peak_memory_bytes"]:
        yield "memory", f"{text.size(section['peak_memory_bytes'])} at the peak, of the whole process"


def extent(section: Mapping[str, Any]) -> str:
    count, lengths = len(section["tokens"]), section["prompt_tokens"]
    made = _span(list(map(len, section["tokens"])), "new token")
    after = f" after {_span(lengths, 'prompt token')}" if any(lengths) else ""
    return f"{made}{after}" + f", in each of {count:,} sequences" * (count > 1)


def _span(counts: Sequence[int], noun: str) -> str:
    low, high = min(counts, default=0), max(counts, default=0)
    return f"{low:,} to " * (low < high) + text.count(high, noun)
