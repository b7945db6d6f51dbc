"""What the first release's reports of --expect and --output_shape lack."""

from typing import Any


def upgrade(report: dict[str, Any]) -> None:
    if "expect" in report:
        added: dict[str, Any] = {"outputs": [], "ignored": [], "gates": {}, "outputs_only": False}
        report["expect"] = added | report["expect"]
    if "output_shape" in report:
        whole = {"complete": True, "items": 1, "items_checked": 1, "gaps": []}
        report["output_shape"].setdefault("coverage", whole)
