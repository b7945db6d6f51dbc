"""Finding what a sweep varies, and giving the main run one of its sizes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pluggy

from lar import Engine, Flags, LarError, Timeline, UsageError, text
from lar.tensors import Port

NAMES_SHOWN = 15


class SweepAxis(NamedTuple):
    """What the sweep needs of the Tunable that it varies."""

    at_size: Callable[[int], Mapping[str, Any]]
    counts_items: bool

    def assign(self, flags: Flags, size: int) -> None:
        """Give the main run a size."""
        for name, value in self.at_size(size).items():
            # A list repeats what the user gave, and ends with the size.
            flags.assign(name, value[-1] if isinstance(value, list) else str(value))


def find_axis(flags: Flags, hook: pluggy.HookRelay, inputs: Sequence[Port]) -> SweepAxis:
    """Return what --sweep names, or refuse the run. A dimension's name wins over a setting's."""
    name, sizes = flags["sweep"]
    offered = [one for one in chain(*hook.lar_tunables(flags=flags, inputs=inputs)) if one.at_size]
    offered.sort(key=lambda one: not one.counts_items)
    if not (found := next((one for one in offered if name in one.names), None)):
        known = list(dict.fromkeys(one.names[0] for one in offered))
        raise UsageError(
            f"--sweep: the model's inputs have no dimension {name!r}",
            f"It takes {text.listing(known, NAMES_SHOWN)}.",
            *text.suggestion(name, (name for one in offered for name in one.names)),
        )
    if not (found.takes_fractions or all(isinstance(size, int) for size in sizes)):
        raise UsageError(f"--sweep {name}: expected a whole number of at least 1 for each size")
    if found.most and max(sizes) > found.most:
        raise UsageError(f"--sweep {name}: expected whole numbers from 1 to {found.most}")
    return SweepAxis(found.at_size, found.counts_items)


def setting_flags(flags: Flags, hook: pluggy.HookRelay) -> list[str]:
    """Return the flags of the setting that --sweep names, or none if it names something else."""
    offered = chain(*hook.lar_tunables(flags=flags, inputs=()))
    named = (one for one in offered if flags["sweep"][0] in one.names and one.at_size)
    return [flag for one in named if not one.counts_items for flag in one.at_size(1)]


def take_setting(path: Path, flags: Flags, hook: pluggy.HookRelay) -> None:
    """If the sweep is over a setting, give the main run the least size. It cannot change that later."""
    if not setting_flags(flags, hook):
        return
    inputs: Sequence[Port] = ()
    with suppress(LarError), closing(hook.lar_open_model(path=path, flags=flags)) as model:
        model.load(Engine(), Timeline())
        inputs = model.signature.inputs
    if not (axis := find_axis(flags, hook, inputs)).counts_items:
        axis.assign(flags, min(flags["sweep"][1]))
