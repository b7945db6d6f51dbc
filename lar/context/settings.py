"""The settings that plugins offer to --fitting and to --sweep."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lar import text
from lar.engine import Engine


class TuningChoice(NamedTuple):
    """A change to the engine's settings that may make the model faster."""

    rank: int
    """Settings of a lower rank are tried first, as they usually matter more and time may run out."""
    setting: str
    """What it sets. A later choice for the same setting takes its place."""
    flag: tuple[str, str]
    """The name and the value of the flag that makes the change."""
    fields: Mapping[str, Any] = {}
    """The fields of the engine that it changes. Without any, it only spells out a default of this machine."""
    more_flags: Sequence[tuple[str, str]] = ()

    @property
    def flags(self) -> list[tuple[str, str]]:
        return [self.flag, *self.more_flags]

    @property
    def words(self) -> str:
        return " ".join(text.flag(name, value) for name, value in self.flags)

    def apply(self, engine: Engine) -> Engine:
        merged = {
            name: getattr(engine, name) | value if name in ("attributes", "config") else value
            for name, value in self.fields.items()
        }
        return replace(engine, **merged)


class SweepAxis(NamedTuple):
    """A quantity that a sweep can vary."""

    names: Sequence[str]
    """What the user may call it. The first is the one to suggest."""
    flags: Callable[[int], Mapping[str, Any]]
    """Returns the keywords for `lar.run` that give it a size."""
    counts_items: bool = False
    """Whether a run of a size does the work of that many items."""
    most: int | None = None
    """The greatest size that it takes."""
