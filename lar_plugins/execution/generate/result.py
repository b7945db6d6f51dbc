"""The Results of a generation and of a scored text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import Result, text
from lar.results import Facts, Figure, Verbatim

TEXTS_SHOWN, MAX_TEXTS = 4, 1000
_CACHE = {"shared": "in place", "passed on": "passed from step to step"}

Entry = Mapping[str, Any]


def describe_generation(data: Entry, callers: int) -> Result:
    """Return the Result of a generation's data in the report."""
    count, lengths = len(data["tokens"]), data["prompt_tokens"]
    summary = _span(list(map(len, data["tokens"])), "new token")
    if any(lengths):
        summary += f" after {_span(lengths, 'prompt token')}"
    if count > 1:
        summary += f", in each of {count:,} sequences"
    facts, texts = dict(_figures(data, callers)), [_text(data, row) for row in range(min(count, MAX_TEXTS))]
    if count > TEXTS_SHOWN:
        facts["texts"] = Figure(count, f"{count:,}; the terminal shows {TEXTS_SHOWN}, and --report has all")
    rate, first = data["tokens_per_second"], data["first_token_ms"]
    highlights = {
        "tokens a second": Figure(rate, text.rate(rate)) if rate else None,
        "to the first token": Figure(first, text.duration(first)),
    }
    return Result(
        "generation",
        "Generation",
        summary,
        [Facts(facts), *texts[:TEXTS_SHOWN]],
        details=texts[TEXTS_SHOWN:],
        data=data,
        highlights=highlights,
        rank=15,
    )


def describe_perplexity(data: Entry, source: str = "in windows") -> Result:
    """Return the Result of a scored text's data. `source` names the text and counts its windows."""
    perplexity = Figure(data["perplexity"], f"{float(data['perplexity']):.5g}")
    extent = f"{text.count(data['tokens'], 'token')} {source} of up to {data['window']:,}"
    summary = f"{perplexity.words}, over {extent}"
    return Result(
        "perplexity", "Perplexity", summary, data=data, highlights={"perplexity": perplexity}, rank=15
    )


def _text(data: Entry, row: int) -> Verbatim:
    """Return a sequence's text, or its token ids if the model has no tokenizer."""
    tokens, words, length = data["tokens"][row], data["text"][row], data["prompt_tokens"][row]
    title = "tokens" if words is None else "text"
    if len(data["tokens"]) > 1:
        title += f" {row}: {text.count(len(tokens), 'new token')}" + (f" after {length:,}" if length else "")
    return Verbatim(" ".join(map(str, tokens)) if words is None else words, title)


def _figures(data: Entry, callers: int) -> Iterator[tuple[str, Figure]]:
    first, encode, steps = data["first_token_ms"], data["encode_ms"], data["per_token"]
    phases = "prefill"
    if encode is not None:
        phases = f"encode {text.duration(encode)}, prefill {text.duration(data['prefill_ms'])}"
    yield "first token", Figure(first, f"{text.duration(first)} ({phases})")
    if steps["iterations"]:
        median, rate = steps["median_ms"], data["tokens_per_second"]
        spread = (
            f"{name} {text.duration(ms)}" for name in ("min", "p90", "max") if (ms := steps[f"{name}_ms"])
        )
        yield "each token", Figure(median, f"median {text.duration(median)} ({', '.join(spread)})")
        whose = ", for each caller" if callers > 1 else ""
        yield "speed", Figure(rate, f"{text.rate(rate)} tokens/s after the first{whose}")
    if kept := _CACHE.get(data["cache"]):
        yield "cache", Figure(data["cache_bytes"], f"{text.size(data['cache_bytes'])}, {kept}")
    if peak := data["peak_memory_bytes"]:
        yield "memory", Figure(peak, f"{text.size(peak)} at the peak, of the whole process")


def _span(counts: Sequence[int], noun: str) -> str:
    low, high = min(counts, default=0), max(counts, default=0)
    return f"{low:,} to {text.count(high, noun)}" if low < high else text.count(high, noun)
