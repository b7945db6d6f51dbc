"""What an origin does to the outputs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lar import EngineError


class Effect(NamedTuple):
    harmless: bool | None
    """This is None if the experiment cannot decide, which never counts as harmless."""
    reason: str

    @classmethod
    def of(cls, origin: Mapping[str, Any]) -> "Effect":
        """Return the effect of an origin in the report."""
        return cls(origin["harmless"], origin["reason"])

    @property
    def word(self) -> str:
        return {True: "harmless", None: "undecided", False: "harmful"}[self.harmless]

    @property
    def is_untried(self) -> bool:
        """Whether the experiment could not be made, and so has shown nothing against the origin."""
        return self in (NOT_PLAIN, RANDOM, EMPTY, TIMED_OUT, DRIFTING) or self.reason.startswith(_REFUSED)

    @property
    def gravity(self) -> int:
        return (True, None, False).index(self.harmless)


HARMLESS = Effect(True, "clamping it leaves the outputs within the tolerance")
IS_OUTPUT = Effect(False, "it is an output of the model")
NOT_PLAIN = Effect(None, "only plain tensors can be clamped")
MASKED_BY_NAN = Effect(None, "the outputs are not finite, whether it is clamped or not")
RANDOM = Effect(None, "the model has random operators, so its outputs change by themselves")
EMPTY = Effect(None, "the outputs are empty, so they can show no change")
TIMED_OUT = Effect(None, "time ran out; --range_harmful tries every origin")
DRIFTING = Effect(None, "the outputs change from run to run by themselves")
_REFUSED = "the engine fails in the experiment"


def refusal(error: EngineError) -> Effect:
    """Return the effect of an origin whose experiment the engine refuses."""
    return Effect(None, f"{_REFUSED}: {(error.details or [error.message])[-1]}")
