"""What the plugins that measure speed share, in `run.stash`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from lar.stash import Key

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from lar.timing.figures import Timing


class ProfiledKernels(NamedTuple):
    """The entries that `tabulate_operators` makes of a profile, and the number of runs that they cover."""

    entries: Sequence[Mapping[str, Any]]
    runs: int


COMPARES_SPEED: Key[bool] = Key(lambda: False)
"""Whether a plugin judges the model's speed against another's. It is set in `lar_configure`."""
MAX_REGRESSION: Key[float | None] = Key(lambda: None)
"""The slowdown to allow, in percent, if the user gave it."""
TIMING: Key[Timing | None] = Key(lambda: None)
"""The figures of the timed runs, once they are in the report."""
GENERATION: Key[Mapping[str, Any] | None] = Key(lambda: None)
"""The figures of the timed generations, as the report has them."""
KERNELS: Key[ProfiledKernels | None] = Key(lambda: None)
"""The kernels of the run's profile, once a plugin has taken one."""
USER_SETTINGS: Key[dict[str, str]] = Key(dict)
"""For each field of the engine that the user has set, the flag that set it."""
