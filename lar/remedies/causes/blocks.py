"""The report's causes and bounds, as blocks of a Result. A report of an older version has neither."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from lar import text
from lar.results.blocks import Block, Column, Facts, Figure, Table

Entry = Mapping[str, Any]

NODES_SHOWN, NAME_WIDTH, LINE_WIDTH = 2, 28, 76
OTHER, TYPES_SHOWN = "other kernels", 3
"""The kind of work that only its operators describe."""
MIN_PERCENT, MOST_PERCENT = 1, 70
OUTLOOKS = {
    "arithmetic": "Only less work, a lower precision (--convert) or more cores would gain much.",
    "memory": "Only fewer passes, smaller tensors (--convert) or a larger batch would gain much.",
    "calls": "Their number bounds the time, so a larger batch would cost little more.",
}
UNFINISHED = "Not all remedies were tried on this model. --speed_up FILE tries them all."


def describe_causes(data: Entry) -> Iterator[Block]:
    """Yield the causes with what to do about them, after a sentence on what bounds the time."""
    facts: dict[str, Figure | str] = {}
    if data.get("bounds"):
        facts["bounds"] = _wrapped(_bounds_sentence(data))
    causes = data.get("causes", ())
    for cause in causes:
        facts[cause["name"]] = Figure(cause["percent"], _wrapped(cause["cause"], _extent(cause)))
    advice = [*dict.fromkeys(cause["advice"] for cause in causes)]
    if not data.get("causes_complete", True):
        advice.append(UNFINISHED)
    if advice:
        facts["what to try"] = _wrapped(*advice)
    if facts:
        yield Facts(facts, "why it is slow" if causes else "what takes the time")


def bounds_table(data: Entry) -> Iterator[Block]:
    if bounds := data.get("bounds"):
        rates = [Column(f"of the {name} peak", _percent) for name in ("arithmetic", "memory")]
        rows = [_bounds_row(kind) for kind in bounds["kinds"] if kind["percent"] >= MIN_PERCENT]
        yield Table([Column("time", _percent), *rates, "work"], rows, "each kind of work against the peaks")


def _bounds_sentence(data: Entry) -> str:
    first = data["bounds"]["kinds"][0]
    work = text.listing(first["op_types"], TYPES_SHOWN) if first["kind"] == OTHER else first["kind"]
    sentence = f"{first['percent']:.0f}% of the time is in {work}{_limit(first, data['bounds'])}."
    if first["bound_by"] and first["percent"] >= MOST_PERCENT and not data.get("causes"):
        return f"{sentence} {OUTLOOKS[first['bound_by']]}"
    return sentence


def _limit(kind: Entry, bounds: Entry) -> str:
    if kind["memory_percent"] is None:
        return ""
    if kind["bound_by"] == "memory" or kind["arithmetic_percent"] is None:
        percent, peak = kind["memory_percent"], f"{bounds['peak_gbytes_per_second']:.0f} GB/s from memory"
    else:
        percent, peak = kind["arithmetic_percent"], f"{bounds['peak_gmacs_per_second']:.0f} GMAC/s in float32"
    if percent < MIN_PERCENT:
        return ", with too little work for the machine's peaks to matter"
    if percent >= 100:  # Integers and caches can beat the peak, and a busy machine understates it.
        return f", bound by {kind['bound_by']}"
    return f", at {percent:.0f}% of this machine's measured peak of {peak}"


def _extent(cause: Entry) -> str:
    words = f"It touches {cause['percent']:.0f}% of the time"
    if saved := cause["saved_percent"]:
        words += f", and a trial without it saved {saved:.0f}%"
    nodes = text.listing([text.shortened(name, NAME_WIDTH) for name in cause["nodes"]], NODES_SHOWN)
    return f"{words}.\nNodes: {nodes}" if nodes else f"{words}."


def _wrapped(*sentences: str) -> str:
    paragraphs = "\n".join(sentences).splitlines()
    return "\n".join(
        line for each in paragraphs for line in textwrap.wrap(each, LINE_WIDTH, break_on_hyphens=False)
    )


def _bounds_row(kind: Entry) -> tuple[Any, ...]:
    work = Figure(kind["kind"], f"{kind['kind']} ({text.listing(kind['op_types'], 2)})")
    return kind["percent"], kind["arithmetic_percent"], kind["memory_percent"], work


def _percent(value: float) -> str:
    return f"{value:.0f}%"
