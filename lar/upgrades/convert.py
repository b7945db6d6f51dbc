"""The keys that the range check has gained since the first release."""

from typing import Any


def upgrade(report: dict[str, Any]) -> None:
    if (data := report.get("range")) is not None:
        added = {
            "passed": not data["out_of_range"],
            "only_harmful": False,
            "origins": [],
            "masks_without_padding": [],
        }
        report["range"] = added | data
        for entry in (*data["tensors"], *data["constants"], *data.get("origins", ())):
            entry.setdefault("module", None)
