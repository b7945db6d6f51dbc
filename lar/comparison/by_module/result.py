"""What a Result says of the modules that were compared. `data` has the keys of `ModuleComparison.as_json`."""

from collections.abc import Mapping
from typing import Any

from lar import text
from lar.judging.result import ERRORS
from lar.results import Table


def remarks(data: Mapping[str, Any]) -> list[str]:
    """Return lines on how many modules were matched, and on those that were not."""
    leaves = [entry["status"] for entry in data["modules"] if entry["is_leaf"]]
    matched = len(leaves) - leaves.count("unmatched")
    lines = [f"{matched:,} of {text.count(len(leaves), 'leaf module')} matched"]
    if folded := leaves.count("folded"):
        lines[0] += f", {folded:,} of them folded into the next"
    if unmatched := [entry["name"] for entry in data["modules"] if entry["status"] == "unmatched"]:
        lines.append(f"no tensor was found for {text.listing(unmatched, 4)}")
    if rounded := data["rounding"]:
        over = text.count(len(rounded), "tensor is", "tensors are")
        lines.append(
            f"{over} over the tolerance by rounding that adds up, while each module alone is within it"
        )
    return lines


def table(data: Mapping[str, Any]) -> Table:
    """Return the table of all modules."""
    keys = ("name", "module_class", "status", "tensor", "passed", "snr_db")
    return Table(
        ["module", "class", "status", "tensor", "passed", ERRORS["snr_db"]],
        [[entry[key] for key in keys] for entry in data["modules"]],
        "Modules, in the order in which they end",
    )
