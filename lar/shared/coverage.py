"""How much of what was asked for a check has seen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lar import text


class Coverage(NamedTuple):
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
        return f"{self.checked:,} of {text.count(self.total, self.noun)}" * (self.checked < self.total)

    @property
    def passed(self) -> str:
        """The verdict of a check that found no fault."""
        words = ["passed", *[f"on {self.share}"] * bool(self.share)]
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
