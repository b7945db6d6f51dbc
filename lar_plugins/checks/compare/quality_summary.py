"""The quality of a language model against its reference, for the terminal and for the page."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import text
from lar.judging.output_table import spell_rule
from lar.judging.outputs import spell_figure
from lar.results.coverage import Coverage

PARTINGS_SHOWN = 3
WIDTH = 64

Entry = Mapping[str, Any]


def verdict(section: Entry, tolerance: str, coverage: Coverage) -> str:
    rule = spell_rule(section, tolerance)
    is_sound = all(output["passed"] for output in section["outputs"])
    words = f"{coverage.passed}, logits within {rule}" if is_sound else f"FAILED, logits beyond {rule}"
    return f"compare with {section['reference']}: {words}"


def render(section: Entry, tolerance: str, coverage: Coverage) -> list[str]:
    rows = [row for output in section["outputs"] for row in figures(output)]
    rows += partings(section.get("generation", ()), PARTINGS_SHOWN)
    return [verdict(section, tolerance, coverage), *text.table(rows)]


def figures(output: Entry) -> Iterator[tuple[str, str]]:
    if output["mismatch"]:
        yield output["name"], output["mismatch"]
        return
    snr = spell_figure("snr_db", float(output["snr_db"]))
    yield output["name"], f"of {text.count(output['rows'], 'token')}, {snr}"
    mean, middle, tail, worst = (float(output[key]) for key in ("kl", "kl_p50", "kl_p99", "kl_max"))
    yield "  KL divergence", f"mean {mean:.3g} (median {middle:.3g}, p99 {tail:.3g}, max {worst:.3g})"
    yield "  same top token", spell_figure("top1_agreement", output["top1_agreement"])
    if output["perplexity"] is not None:
        ours, theirs = float(output["perplexity"]), float(output["reference_perplexity"])
        yield "  perplexity", f"{ours:.5g}, and the reference's {theirs:.5g} ({theirs / ours - 1:+.1%})"


def partings(entries: Sequence[Entry], most: int) -> Iterator[tuple[str, str]]:
    parted = [(number, entry) for number, entry in enumerate(entries) if not entry["same"]]
    if len(entries) > 1 or (entries and not parted):
        same = f"{len(entries) - len(parted):,} of {len(entries):,} are the same"
        yield "texts", same if len(entries) > 1 else "the same"
    for number, entry in parted[:most]:
        if parting := entry["parting"]:
            ours, theirs = float(parting["margin"]), float(parting["reference_margin"])
            lines = [
                f"parts at step {parting['step']}",
                f"the model takes {parting['token_text']}, by {ours:.3g} in logits",
                f"the reference {parting['reference_token_text']}, by {theirs:.3g}",
            ]
        else:
            lines = ["differs by the settings beside the two models, and not by their logits"]
        if (words := entry["reference_text"]) is not None:
            lines += textwrap.wrap(f'its text: "{text.printable(words)}"', WIDTH)
        yield from text.labelled(f"text {number}" if len(entries) > 1 else "text", lines)
