"""The Result of --blame, from its data in the report."""

from collections.abc import Mapping
from typing import Any

import orjson

from lar import Result, text
from lar.graph import modules
from lar.results import Block, Column, Figure, Table, Verbatim

CHECK = "blame"
PARTS_SHOWN, MODULES_SHOWN = 10, 5
NAME_WIDTH = 60
SHARE = Column("share of error", "{:.0%}".format, bar=True)
LEGEND = (
    "The first figure is the model's accuracy if only that part is taken from the other model. The other is"
    " its accuracy if all parts but that one are taken, and is measured only for the most harmful parts. "
    "More decibels, or a lower KL divergence, mean less error. A part's share is its error alone over that "
    "of all parts together. Errors can cancel or amplify each other, so the shares need not add up to 100%."
)

Entry = Mapping[str, Any]


def describe(data: Entry) -> Result:
    """Return the Result of the data in the report."""
    other, blocks = data["reference"], list[Block]()
    if parts := data["parts"]:
        blocks.append(f"The outputs' accuracy with parts taken from {other}, the most harmful part first:")
        rows = [(_accuracy(part), part["share"], _accuracy(part["restored"]), _name(part)) for part in parts]
        columns = ("with only this part", SHARE, "with all other parts", "part")
        blocks.append(Table(columns, rows, brief=PARTS_SHOWN))
    if groups := [(_accuracy(group), group["share"], group["module"]) for group in data["modules"]]:
        blocks.append(Table(("with only this module", SHARE, "module"), groups, brief=MODULES_SHOWN))
    if names := data.get("nodes_to_exclude"):
        blocks.append(
            f"With the following nodes kept as in the original, it gives {data['without_those']['summary']}:"
        )
        blocks.append(Verbatim(f"nodes_to_exclude={orjson.dumps(names).decode()}"))
    whole = f"{data['whole']['summary']} on {text.count(data['items'], 'item')}"
    summary = f"{other} differs in {text.count(data['differing'], 'part')}, and gives {whole}"
    return Result(CHECK, "Blame", summary, blocks, details=[LEGEND] if parts else (), data=data, rank=45)


def _accuracy(figures: Entry | None) -> Figure | str | None:
    """Return a trial's words, with the number that they start with."""
    if figures is None:
        return None
    words: str = figures["summary"]
    value = figures["kl" if words.startswith("KL") else "snr_db"]
    return words if value is None else Figure(value, words)


def _name(part: Entry) -> str:
    nodes = part["nodes"]
    if part["module"] and not part["is_single"]:
        return f"{part['module']} ({text.count(len(nodes), 'node')})"
    name = text.listing([text.shortened(node, NAME_WIDTH) for node in nodes], 2)
    return name + modules.remark(nodes[0], part["module"])
