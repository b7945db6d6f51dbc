"""Which modules were matched, for the terminal and for the page."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import text
from lar.context.coverage import warn_of_gap
from lar.context.run import Run
from lar.page import Block, Column, Table

Entry = Mapping[str, Any]


def warn_of_gaps(run: Run, check: str, section: Entry) -> None:
    if doubtful := section["doubtful"]:
        warn_of_gap(
            run,
            check,
            f"the values of {text.listing(doubtful, 3)} differ, but those after that agree: "
            "either the exporter has merged a later step into it, or the fault has no effect on these inputs",
        )
    leaves = [entry for entry in section["modules"] if entry["is_leaf"]]
    if 2 * (matched := sum(entry["status"] != "unmatched" for entry in leaves)) < len(leaves):
        share = f"only {matched:,} of {text.count(len(leaves), 'leaf module')}"
        warn_of_gap(run, check, f"the {check} check found tensors for {share}")


def render(section: Entry) -> Iterator[str]:
    entries = section["modules"]
    leaves = [entry for entry in entries if entry["is_leaf"]]
    folded = sum(entry["status"] == "folded" for entry in leaves)
    matched = sum(entry["status"] != "unmatched" for entry in leaves)
    together = f", {folded:,} of them folded into the next" * bool(folded)
    yield f"{matched:,} of {text.count(len(leaves), 'leaf module')} matched{together}"
    if unmatched := [entry["name"] for entry in entries if entry["status"] == "unmatched"]:
        yield f"no tensor was found for {text.listing(unmatched, 4)}"
    if rounded := section["rounding"]:
        over = text.count(len(rounded), "tensor is", "tensors are")
        yield f"{over} over the tolerance by rounding that adds up, while each module alone is within it"


def blocks(section: Entry) -> Iterator[Block]:
    entries = section["modules"]
    yield from (f"{line[0].upper()}{line[1:]}." for line in render(section))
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
