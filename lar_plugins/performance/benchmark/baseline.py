"""--baseline: is this run slower than an earlier report's?"""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lar import Finding, Run, UsageError, read_report, stats, text
from lar.analysis import conditions
from lar.flags import Trait
from lar.shared import keys
from lar.shared.gates import DEFAULT_MAX_REGRESSION
from lar.shared.results import seen_inputs
from lar.shared.timing import Timing
from lar_plugins.performance.benchmark.best_burst import MIN_UNCERTAINTY

CHANGES_SHOWN = 5


class Baseline:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            report = read_report(path)
        except UsageError as error:
            raise UsageError(f"--baseline: {error.message}", *error.details) from error
        try:
            if (timing := Timing.of_report(report)) is None:
                raise ValueError
            if not timing.iterations:
                raise UsageError(f"--baseline: {path} is from a run that timed nothing")
            self._median = _median(timing)
            self.best_burst = _best_burst(report.get("benchmark", {}), timing)
            self._conditions = _conditions(report, timing)
            self._times = _operator_times(report.get("benchmark", {}).get("operators", ()))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            advice = "Write one with: lar MODEL --benchmark --report FILE"
            raise UsageError(f"--baseline: {path} is not a report of lar's", advice) from error

    def judge(self, run: Run, timing: Timing, benchmark: Mapping[str, Any]) -> None:
        median, allowed = _median(timing), allowed_slowdown(run)
        best, limit = _best_burst(benchmark, timing), 1 + allowed / 100
        ours, theirs = (best, self.best_burst) if best and self.best_burst else (median, self._median)
        change = stats.ratio(ours, theirs)
        now = run.report | {"environment": run.environment(), "model": run.model.describe()}
        differences = conditions.differences(self._conditions, _conditions(now, timing))
        changes = _changes(self._times, _operator_times(benchmark["operators"]))
        run.report["baseline"] = {
            "path": self._path,
            "passed": not change.is_above(limit),
            "max_regression_percent": allowed,
            "median_ms": self._median.value,
            "ratio": change.value,
            "ratio_interval": change.interval,
            "differences": differences,
            "operators": changes,
        }
        if differences:
            message = "the baseline is from another machine or other settings"
            run.add_finding(Finding("baseline", "warning", message, details=conditions.describe(differences)))

        verdict = "FAILED" if change.is_above(limit) else "passed" if change.value <= limit else "undecided"
        pairs = [("median", median, self._median), *[("when calm", ours, theirs)] * (ours is best)]
        rows = [
            (label, f"{text.duration(new.value)}, was {text.duration(old.value)}")
            for label, new, old in pairs
        ]
        low, high = change.interval or (math.nan,) * 2
        rows.append(
            ("ratio", f"{change.value:.3f}× ({low:.3f} to {high:.3f} within noise), limit {limit:g}×")
        )
        run.console.show(f"baseline: {verdict}", *text.table(rows), *_render(changes))
        slower = f"{change.value - 1:.1%} slower than {self._path}"
        if change.is_above(limit):
            run.add_finding(Finding("baseline", "error", f"{slower}, and {allowed:g}% is allowed"))
        elif change.value > limit:
            message = f"noise leaves open whether it is over {allowed:g}% slower: raise --iter and --max_time"
            run.add_finding(Finding("baseline", "warning", message))
        if not self._times:
            run.note(
                f"{self._path} was written without --benchmark, so it has no operators and no calm latency"
            )


def allowed_slowdown(run: Run) -> float:
    """In percent."""
    given = run.stash[keys.MAX_REGRESSION]
    return DEFAULT_MAX_REGRESSION if given is None else given


def describe_best_burst(best: stats.Estimate, timing: Timing) -> dict[str, float]:
    assert best.interval and timing.median_ms
    return {
        "share_of_median": best.value / timing.median_ms,
        "uncertainty": best.interval[1] / best.value - 1,
    }


def _best_burst(benchmark: Mapping[str, Any], timing: Timing) -> stats.Estimate | None:
    if not (best := benchmark.get("calm")):
        return None
    value = _positive(best["share_of_median"]) * _positive(timing.median_ms)
    return stats.around(value, _positive(best["uncertainty"]))


def _median(timing: Timing) -> stats.Estimate:
    low, high = map(_positive, timing.median_interval_ms or (timing.min_ms, timing.max_ms))
    return stats.around(_positive(timing.median_ms), max(MIN_UNCERTAINTY, math.sqrt(high / low) - 1))


def _positive(figure: Any) -> float:
    if not 0 < float(figure) < math.inf:
        raise ValueError
    return float(figure)


def _conditions(report: Mapping[str, Any], timing: Timing) -> dict[str, Any]:
    shapes = (seen.shape for seen in seen_inputs(report).values())
    return conditions.affecting(Trait.SPEED, report["environment"]) | {
        "callers": timing.callers,
        "stages": timing.pipeline_stages,
        "input shapes": " ".join(shape if isinstance(shape, str) else text.shape(shape) for shape in shapes),
        "rewrites": report["model"].get("passes"),
    }


def _operator_times(operators: Iterable[Mapping[str, Any]]) -> dict[tuple[str, str], float]:
    """By type and the user's name, as the engine numbers its own names anew for each model."""
    times: dict[tuple[str, str], float] = {}
    for entry in operators:
        key = (str(entry["op_type"]), str(entry["main_node"] or "(added by the engine)"))
        times[key] = times.get(key, 0) + float(entry["run_us"])
    return times


def _changes(before: Mapping[tuple[str, str], float], after: Mapping[tuple[str, str], float]) -> list[Any]:
    keys = {**before, **after} if before else {}
    ranked = sorted(keys, key=lambda key: -abs(after.get(key, 0) - before.get(key, 0)))
    return [
        {"op_type": k[0], "name": k[1], "before_us": before.get(k), "now_us": after.get(k)} for k in ranked
    ]


def _render(changes: list[Mapping[str, Any]]) -> Iterator[str]:
    rows = [("was", "now", "type", "changed most")]
    for change in changes[:CHANGES_SHOWN]:
        was, now = (
            "-" if change[key] is None else text.duration(change[key] / 1e3)
            for key in ("before_us", "now_us")
        )
        rows.append((was, now, text.shortened(change["op_type"], 16), text.shortened(change["name"], 40)))
    yield from text.table(rows, right=[0, 1]) if changes else ()
