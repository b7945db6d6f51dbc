"""Which modules were matched, for the terminal and for the page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import text
from lar.analysis.coverage import warn_of_gap
from lar.context.run import Run
from lar.page import Block, Column, Table

Entry = Mapping[str, Any]


def warn_if_few_match(run: Run, check: str, entries: Sequence[Entry]) -> None:
    leaves = [entry for entry in entries if entry["is_leaf"]]
    if 2 * (matched := sum(entry["status"] != "unmatched" for entry in leaves)) < len(leaves):
        share = f"only {matched:,} of {text.count(len(leaves), 'leaf module')}"
        warn_of_gap(run, check, f"the {check} check found tensors for {share}")


def render(entries: Sequence[Entry]) -> Iterator[str]:
    leaves = [entry for entry in entries if entry["is_leaf"]]
    folded = sum(entry["status"] == "folded" for entry in leaves)
    matched = sum(entry["status"] != "unmatched" for entry in leaves)
    together = f", {folded:,} of them together with the module that is folded into them" * bool(folded)
    yield f"{matched:,} of {text.count(len(leaves), 'leaf module')} matched{together}"
    if unmatched := [entry["name"] for entry in entries if entry["status"] == "unmatched"]:
        yield f"no tensor was found for {text.listing(unmatched, 4)}"


def blocks(entries: Sequence[Entry]) -> Iterator[Block]:
    yield from (f"{line[0].upper()}{line[1:]}." for line in render(entries))
    columns: list[Column | str] = ["module", "class", "status", "tensor", "passed"]
    rows = [
        [entry[key] for key in ("name", "module_class", "status", "tensor", "passed", "snr_db")]
        for entry in entries
    ]
    yield Table(
        [*columns, Column("SNR", lambda snr: f"{snr:.1f} dB")],
        rows,
        "Modules, in the order in which they end",
    )
