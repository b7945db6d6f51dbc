"""The figures of a run's timed iterations."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Timing(NamedTuple):
    """The report's `timing`. A figure is None where the sample is too small for it."""

    load_ms: float | None
    first_ms: float | None
    warmup_iterations: int
    iterations: int
    mean_ms: float | None
    median_ms: float | None
    median_interval_ms: Sequence[float] | None
    min_ms: float | None
    max_ms: float | None
    stddev_ms: float | None
    p90_ms: float | None
    p99_ms: float | None
    callers: int
    pipeline_stages: int
    runs_per_second: float | None
    cpu_percent: float | None

    @classmethod
    def of_report(cls, report: Mapping[str, Any]) -> "Timing | None":
        """Return the timing of a report, stored or of this run, or None if it has none."""
        return cls.of_json(report["timing"]) if "timing" in report else None

    @classmethod
    def of_json(cls, figures: Mapping[str, Any]) -> "Timing":
        return cls(*(figures[name] for name in cls._fields))

    @property
    def overlaps(self) -> bool:
        """Whether several iterations ran at once."""
        return self.callers > 1 or self.pipeline_stages > 1

    @property
    def rate(self) -> float | None:
        """The runs a second to show beside the median. Only where runs overlap is that the measured rate."""
        return self.runs_per_second if self.overlaps else self.median_ms and 1e3 / self.median_ms

    def as_json(self) -> dict[str, Any]:
        return self._asdict()

    def durations(self, *names: str) -> dict[str, float]:
        """Return those of the figures that are known, by names such as `median`, in milliseconds."""
        figures = {name: getattr(self, f"{name}_ms") for name in names}
        return {name: figure for name, figure in figures.items() if figure is not None}
