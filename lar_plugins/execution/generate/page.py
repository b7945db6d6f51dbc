"""A generation, on the page."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import text
from lar.page import Block, Facts, Section, Table
from lar.results.overview import Headline, Overview
from lar_plugins.execution.generate.summary import extent, figures


def overview(report: Mapping[str, Any]) -> Overview | None:
    if scored := report.get("perplexity"):
        return Overview([Headline(5, f"{float(scored['perplexity']):.5g}", "perplexity")])
    if not (results := report.get("generation")):
        return None
    headlines = [Headline(5, text.duration(results["first_token_ms"]), "to the first token")]
    if rate := results["tokens_per_second"]:
        headlines.insert(0, Headline(5, text.rate(rate), "tokens a second"))
    return Overview(headlines)


def sections(report: Mapping[str, Any]) -> Iterator[Section]:
    if scored := report.get("perplexity"):
        facts = Facts({key: scored[key] for key in ("perplexity", "tokens", "window")})
        yield Section("perplexity", "Perplexity", [facts], rank=15)
    if results := report.get("generation"):
        sequences = zip(results["prompt_tokens"], results["tokens"], results["text"], strict=True)
        rows = [
            (" ".join(map(str, tokens)) if words is None else words, number, length or None, len(tokens))
            for number, (length, tokens, words) in enumerate(sequences)
        ]
        facts = Facts(dict(figures(results, report.get("timing", {}).get("callers", 1))))
        table: Block = Table(["text", "sequence", "prompt tokens", "new tokens"], rows)
        if len(rows) == 1:
            table = Facts({"text": rows[0][0]})
        yield Section("generation", "Generation", [f"It made {extent(results)}.", facts, table], rank=15)
