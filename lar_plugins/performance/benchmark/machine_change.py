"""What a change of the machine leaves open about a change of the model."""

from typing import Any, NamedTuple

from lar.timing.race import MIN_DIFFERENCE

SENSITIVITY, SENSITIVITY_TO_WAITING = 2, 3
"""A model may feel a busy machine more than the work does, as it shares caches, and its threads wait for each
other. So a slowdown on such a machine counts only beyond the machine's own, raised to this power."""
SENSITIVITY_TO_HANDOVER, LEAST_HANDOVER_CHANGE = 0.6, 2
"""Handovers are only a part of a run. Their time is noisy, but a move of the cores changes it severalfold."""


class MachineChange(NamedTuple):
    """How many times as long the machine takes for the same work as it did for a baseline."""

    speed: float | None
    """While it runs, or None if a report has no calibration."""
    waiting: float
    """By waiting for a core."""
    both_waited: float = 0
    """The share of their time for which both runs have waited. That is never alike, even if it is as long."""
    had_calm: bool = False
    """Whether the time is the best of some bursts, of which one waited for no core."""
    handover: float = 1
    """To pass data between two cores. Not every model feels that, so it only widens the interval."""

    @property
    def have_cores_moved(self) -> bool:
        return max(self.handover, 1 / self.handover) >= LEAST_HANDOVER_CHANGE

    def differs(self, limit: float) -> bool:
        # Without a calibration, only the waiting of this run is known for sure.
        ratios = (
            (self.speed * self.waiting, self.speed, self.waiting) if self.speed else (max(1, self.waiting),)
        )
        return max(max(ratio, 1 / ratio) for ratio in ratios) > max(limit, 1 + MIN_DIFFERENCE)

    def widen(self, interval: tuple[float, float], limit: float) -> tuple[float, float]:
        """Return the interval of a model's ratio of times, with all that the machine may have caused."""
        chance = max(1 - self.both_waited, 0.01) ** -0.5
        low, high = interval[0] / chance, interval[1] * chance
        to_waiting = 1 if self.had_calm and self.waiting > 1 else SENSITIVITY_TO_WAITING
        factors = [self.speed or 1, self.waiting]
        if self.differs(limit):
            factors = [factors[0] ** SENSITIVITY, factors[1] ** to_waiting]
        if self.have_cores_moved:
            factors.append(self.handover**SENSITIVITY_TO_HANDOVER)
        for factor in factors:
            low, high = low / max(factor, 1), high / min(factor, 1)
        return low, high

    def as_json(self, limit: float) -> dict[str, Any]:
        if self.speed is None and self.waiting <= 1:
            return {}
        data = {"machine_ratio": (self.speed or 1) * self.waiting, "machine_differs": self.differs(limit)}
        return data | ({"handover_ratio": self.handover} if self.have_cores_moved else {})
