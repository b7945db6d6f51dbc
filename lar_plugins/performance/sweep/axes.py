"""Finding what a sweep varies, and giving the main run one of its sizes."""

from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import pluggy

from lar import Engine, Flags, LarError, Run, Timeline, UsageError, text
from lar.context.settings import SweepAxis

NAMES_SHOWN = 15


def find_axis(run: Run, name: str) -> SweepAxis:
    # A dimension's name wins over a setting's.
    offered = chain(*run.hook.lar_sweep_axes(run=run))
    axes: list[SweepAxis] = sorted(offered, key=lambda axis: not axis.counts_items)
    if not (axis := next((axis for axis in axes if name in axis.names), None)):
        known = list(dict.fromkeys(axis.names[0] for axis in axes))
        raise UsageError(
            f"--sweep: the model's inputs have no dimension {name!r}",
            f"It takes {text.listing(known, NAMES_SHOWN)}.",
            *text.suggestion(name, (name for axis in axes for name in axis.names)),
        )
    _check_sizes(run.flags, axis)
    return axis


def settings_of(hook: pluggy.HookRelay) -> list[SweepAxis]:
    """Return the axes that are offered without a look at the run."""
    offers: list[Any] = [impl.function() for impl in hook.lar_sweep_axes.get_hookimpls() if not impl.argnames]
    return list(chain(*offers))


def take_setting(path: Path, flags: Flags, hook: pluggy.HookRelay) -> None:
    """If the sweep is over a setting, give the main run the least size. It cannot change that later."""
    name, sizes = flags["sweep"]
    for axis in settings_of(hook):
        if name in axis.names and not _is_dimension(name, path, flags, hook):
            _check_sizes(flags, axis)
            take_size(flags, axis, min(sizes))


def take_size(flags: Flags, axis: SweepAxis, size: int) -> None:
    for name, value in axis.flags(size).items():
        # A list repeats what the user gave, and ends with the size.
        flags.assign(name, value[-1] if isinstance(value, list) else str(value))


def _check_sizes(flags: Flags, axis: SweepAxis) -> None:
    name, sizes = flags["sweep"]
    if axis.most and max(sizes) > axis.most:
        raise UsageError(f"--sweep {name}: expected whole numbers from 1 to {axis.most}")


def _is_dimension(name: str, path: Path, flags: Flags, hook: pluggy.HookRelay) -> bool:
    with suppress(LarError), closing(hook.lar_open_model(path=path, flags=flags)) as model:
        model.load(Engine(), Timeline())
        return any(name in (port.shape or ()) for port in model.signature.inputs)
    return False
