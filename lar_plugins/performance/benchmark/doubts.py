"""Reasons not to trust a series of latencies."""

from collections.abc import Iterator, Sequence

from lar import Finding, stats, text

NOISY = 0.15
"""The spread of the middle half, over the median."""
DRIFT = 0.05
OUTLIER_SPREADS = 3
"""How far above the middle half an outlier lies, in units of its spread."""
OUTLIER_WEIGHT = 0.05
"""Outliers are worth a warning if they add this much to the mean."""


def doubts(latencies_ns: Sequence[int]) -> Iterator[Finding]:
    times = stats.thinned(latencies_ns) / 1e6
    if len(times) < stats.MIN_SAMPLE:
        runs = text.count(len(times), "run")
        yield _warning("few_runs", f"too few runs ({runs}) for an interval: raise --iter or --max_time")
        return
    low, middle, high = (stats.quantile(times, share) for share in (0.25, 0.5, 0.75))
    third = len(times) // 3
    early, late = stats.median(times[:third]), stats.median(times[-third:])
    change = stats.ratio(late, early)
    if change.is_above(1 + DRIFT) or change.is_below(1 - DRIFT):
        cause = (
            "the machine may be heating up or getting busy" if change.value > 1 else "try more --warmup_iter"
        )
        course = f"from {text.duration(early.value)} to {text.duration(late.value)}"
        yield _warning("drift", f"the median drifted {course}: {cause}")
    elif high - low > NOISY * middle:
        spread = f"{(high - low) / middle:.0%} of the median"
        yield _warning("noise", f"the runs are noisy: the middle half spans {spread}; is the machine busy?")

    outliers = times[times > high + OUTLIER_SPREADS * (high - low)]
    if (weight := (outliers - middle).sum() / times.sum()) > OUTLIER_WEIGHT:
        which = (
            f"outliers in {len(outliers) / len(times):.1%} of the runs, up to {text.duration(outliers.max())}"
        )
        yield _warning("outliers", f"{weight:.0%} of the mean is from {which}: go by the median")


def _warning(kind: str, message: str) -> Finding:
    return Finding("benchmark", "warning", message, data={"kind": kind})
