"""Holding figures to the gates, and spelling both."""

import math
from collections.abc import Mapping

FIGURE_OF = {"min_snr": "snr_db", "min_agreement": "top1_agreement", "max_kl": "kl"}
"""The report's key for the figure that each gate bounds."""
COLLAPSED = "collapsed"
"""Stands among the gates that an output has missed if its task has collapsed, which no gate admits."""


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
