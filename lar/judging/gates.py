"""The bounds within which a model may differ from what it is held to."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lar.flags import number

DEFAULT_MAX_REGRESSION = 5
"""The slowdown that is allowed by default, in percent."""
FIGURE_OF = {"min_snr": "snr_db", "min_agreement": "top1_agreement", "max_kl": "kl"}
"""The report's key for the figure that each gate bounds."""


class Gates(NamedTuple):
    """What the user has asked of the checks that compare values. None leaves a figure unbounded."""

    min_snr: float | None = None
    min_agreement: float | None = None
    """The least share of rows that must keep their top class, in percent."""
    max_kl: float | None = None
    outputs_only: bool = False
    ignore: Sequence[re.Pattern[str]] = ()

    @property
    def bounds(self) -> dict[str, float]:
        """The bounds that were given, by their flags' names."""
        given = {"min_snr": self.min_snr, "min_agreement": self.min_agreement, "max_kl": self.max_kl}
        return {flag: bound for flag, bound in given.items() if bound is not None}

    @property
    def scope(self) -> str:
        """The flags that say what is judged, without their bounds, which apply only at the end."""
        words = [*self.bounds, "outputs_only"] if self.outputs_only else [*self.bounds]
        words += (f"compare_ignore {pattern.pattern}" for pattern in self.ignore)
        return "".join(f" --{word}" for word in words)

    @property
    def ignore_flags(self) -> dict[str, list[str]]:
        """The keywords with which another run of lar passes over the same tensors."""
        return {"compare_ignore": [pattern.pattern for pattern in self.ignore]} if self.ignore else {}

    def ignores(self, *names: str) -> bool:
        return any(pattern.search(name) for pattern in self.ignore for name in names)


def holds(gate: str, bound: float, value: float | None) -> bool:
    """Return whether a figure is within a gate's bound. One that is missing or NaN is not."""
    if value is None:
        return False
    if gate == "max_kl":
        return value <= bound and math.isfinite(value)
    # 29 rows of 100 make 28.999… percent.
    return round(100 * value, 9) >= bound if gate == "min_agreement" else value >= bound


def spell_figure(figure: str, value: float | None) -> str:
    """Return the words for a figure, which goes by its key in the report."""
    if value is None:
        return "-"
    if figure == "snr_db":
        return "exact" if value == math.inf else f"{value:.1f} dB"
    if figure == "kl":
        return f"{value:.3g}"
    return f"{math.floor(value * 1e4 + 1e-9) / 100:g}%"  # Rounded down, so that 100% means every row.


def spell_bound(gate: str, bound: float) -> str:
    return f"{bound:g}%" if gate == "min_agreement" else f"{bound:g}"


def spell_gates(bounds: Mapping[str, float]) -> list[str]:
    """Return the flags that give these bounds."""
    return [f"--{gate} {spell_bound(gate, bound)}" for gate, bound in bounds.items()]


def percent(word: str) -> float:
    """Parse the value of a flag that is a percentage."""
    value = number()(word.removesuffix("%"))
    if 0 < value < 1 and not word.endswith("%"):
        raise ValueError(f"write {value:g}% or {100 * value:g}%, whichever is meant")
    return value
