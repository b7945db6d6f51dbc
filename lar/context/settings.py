"""What plugins let --sweep and --fitting vary."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lar import text
from lar.context.run import Run
from lar.engine import Engine


class Alternative(NamedTuple):
    """A value of a setting, with which the model may be faster."""

    flags: Sequence[tuple[str, str]]
    """The name and the value of each flag with which a user would choose it."""
    fields: Mapping[str, Any] = {}
    """The fields of the engine that it changes. Without any, it only spells out a default of this machine."""
    rank: int = 50
    """Lower is tried first, as time may run out: devices have 10, threads 20 and session options 40."""
    callers: int | None = None
    """The callers that it asks for. Those count only in a search for the highest rate."""

    @property
    def words(self) -> str:
        """Its flags, to paste into a shell."""
        return " ".join(text.flag(name, value) for name, value in self.flags)

    def apply(self, engine: Engine) -> Engine:
        """Return a changed copy of the engine. Its `attributes` and `config` keep their other entries."""
        merged = {
            name: getattr(engine, name) | value if name in ("attributes", "config") else value
            for name, value in self.fields.items()
        }
        return replace(engine, **merged)


class Tunable(NamedTuple):
    """A setting that lar may vary: `--sweep` gives it sizes, and `--fitting` tries its alternatives."""

    names: Sequence[str]
    """What the user may call it. The first is the one to suggest."""
    at_size: Callable[[int], Mapping[str, Any]] | None = None
    """Returns the keywords for `lar.run` that give it a size. Without this, it cannot be swept."""
    alternatives: Callable[[Run], Iterable[Alternative]] = lambda run: ()
    """Returns the values to try, of which at most one is kept. There are none if the user has set it."""
    counts_items: bool = False
    """Whether it sizes the inputs, so that a run of a size does the work of that many items."""
    most: int | None = None
    """The greatest size that it takes."""
    takes_fractions: bool = False
    """Whether a size may be any number above 0, and not only a whole one."""
