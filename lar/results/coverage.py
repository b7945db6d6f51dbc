"""How much of what was asked for a check has seen."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lar import text


class Coverage(NamedTuple):
    """How much of what was asked for a check has seen."""

    checked: int
    total: int
    noun: str
    """What the two numbers count: the items of a feed, or input sets."""
    skipped_tensors: int
    gaps: Sequence[str]
    """The warning of each other thing that the check could not see, skipped tensors among them."""

    @property
    def is_complete(self) -> bool:
        return self.checked >= self.total and not self.gaps

    @property
    def share(self) -> str:
        """`41 of 50 items`, or nothing if all were checked."""
        return f"{self.checked:,} of {text.count(self.total, self.noun)}" if self.checked < self.total else ""

    @property
    def passed(self) -> str:
        """The verdict of a check that found no fault."""
        words = [f"passed on {self.share}" if self.share else "passed"]
        if self.skipped_tensors:
            words.append(f"but for {text.count(self.skipped_tensors, 'skipped tensor')}")
        elif self.gaps:
            words.append("with gaps" if self.share else "in part")
        return " ".join(words)

    def as_json(self) -> dict[str, Any]:
        return {
            "complete": self.is_complete,
            "items": self.total,
            "items_checked": self.checked,
            "gaps": list(self.gaps),
        }

    @classmethod
    def of_report(cls, report: Mapping[str, Any], check: str) -> "Coverage":
        """Return the coverage that a stored report has for a check."""
        stored = report[check]["coverage"]
        gaps = (found for found in report["findings"] if found["check"] == check and found.get("gap"))
        skipped, noun = (
            sum(gap.get("skipped", 0) for gap in gaps),
            "item" if "feed" in report else "input set",
        )
        return cls(stored["items_checked"], stored["items"], noun, skipped, stored["gaps"])
