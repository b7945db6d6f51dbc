"""What the first release's reports of --expect lack."""

from typing import Any


def upgrade(report: dict[str, Any]) -> None:
    if "expect" in report:
        added: dict[str, Any] = {"outputs": [], "ignored": [], "gates": {}, "outputs_only": False}
        report["expect"] = added | report["expect"]
