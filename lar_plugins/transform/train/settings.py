"""What the user asked to train, and how."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lar import Flags, UsageError

MODE_FLAG = "--train"


@dataclass(frozen=True)
class Settings:
    loss: str
    loss_scale: float
    loss_reduction: str
    learning_rate: float
    accumulate: int
    freeze: Sequence[re.Pattern[str]]

    @classmethod
    def of(cls, flags: Flags) -> "Settings":
        if flags["nll"] and flags.given("loss") and flags["loss"] != "nll":
            raise UsageError(f"--nll and --loss {flags['loss']} exclude each other")
        return cls(
            "nll" if flags["nll"] else flags["loss"],
            float(flags["loss_scale"]),
            flags["loss_reduction"],
            float(flags["learning_rate"]),
            flags["accumulate"] or 1,
            flags["freeze"],
        )

    def rate(self, batches: int) -> float:
        """Return the rate for the summed gradients of so many batches.

        A mean counts each batch alike, whatever its size.
        """
        return self.learning_rate / batches if self.loss_reduction == "mean" else self.learning_rate

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"freeze": [pattern.pattern for pattern in self.freeze]}
