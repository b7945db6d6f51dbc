"""The keys that a comparison's data lacks in a report of the first release."""

from typing import Any


def upgrade(report: dict[str, Any]) -> None:
    if (data := report.get("compare")) and "outputs" not in data:
        lists = ("outputs", "outputs_on_one_side", "input_variants", "ignored", "harmless_masks")
        data |= {key: [] for key in lists} | {"gates": {}, "outputs_only": False}
        for tensor in data["tensors"]:
            tensor.setdefault("module", None)
