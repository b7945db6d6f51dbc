"""Bringing a report of an earlier release up to date as it is read, so that no other code knows of them."""

from typing import Any

CHECKS = ("range", "compare", "expect", "check_var_value")
"""The checks of the first release, which measured no coverage."""


def upgrade(report: dict[str, Any]) -> None:
    """Add each key that today's reports have and that can be worked out from the rest."""
    for name in CHECKS:
        if (data := report.get(name)) is not None and "coverage" not in data:
            sets = data.get("sets", 1)
            checked = data.get("sets_checked", sets)
            data["coverage"] = {
                "complete": checked >= sets,
                "items": sets,
                "items_checked": checked,
                "gaps": [],
            }
    if latency := report.get("history", {}).get("latency"):
        latency.setdefault("slowest", [])
