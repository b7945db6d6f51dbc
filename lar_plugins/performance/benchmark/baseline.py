"""--baseline: is this run slower than an earlier report's?"""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lar import Finding, Run, UsageError, read_report, stats, text
from lar.flags import Trait
from lar.judging.gates import DEFAULT_MAX_REGRESSION
from lar.results.overview import seen_inputs
from lar.timing import conditions
from lar.timing.figures import Timing
from lar.timing.keys import MAX_REGRESSION
from lar_plugins.performance.benchmark.best_burst import MIN_UNCERTAINTY, least_level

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
            self._phases = _phase_times(report)
            self._times = _operator_times(report.get("benchmark", {}).get("operators", ()))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            advice = "Write one with: lar MODEL --benchmark --report FILE"
            raise UsageError(f"--baseline: {path} is not a report of lar's", advice) from error

    def judge(self, run: Run, timing: Timing, benchmark: Mapping[str, Any]) -> None:
        median, allowed = _median(timing), allowed_slowdown(run)
        best, limit = _best_burst(benchmark, timing), 1 + allowed / 100
        ours, theirs = (best, self.best_burst) if best and self.best_burst else (median, self._median)
        pairs = [("median", median, self._median), *[("when calm", ours, theirs)] * (ours is best)]
        if phases := _phase_times(run.report):
            pairs = [
                (label, time, self._phases[label]) for label, time in phases.items() if label in self._phases
            ]
        if bool(phases) != bool(self._phases):
            raise UsageError(f"--baseline: only one of this run and {self._path} is a generation")
        # Texts differ in length, so a generation is judged by its phases, of which the worst counts.
        changes_by_phase = (
            [stats.ratio(new, old) for _, new, old in pairs] if phases else [stats.ratio(ours, theirs)]
        )
        change = max(changes_by_phase, key=lambda each: (each.is_above(limit), each.value))
        now = run.report | {"environment": run.environment(), "model": run.model.describe()}
        differences = conditions.differences(self._conditions, _conditions(now, timing))
        changes = _changes(self._times, _operator_times(benchmark["operators"]))
        run.report["baseline"] = section = {
            "path": self._path,
            "passed": not change.is_above(limit),
            "max_regression_percent": allowed,
            "median_ms": self._median.value,
            "ratio": change.value,
            "ratio_interval": change.interval,
            "times": [
                {"label": label, "now_ms": new.value, "before_ms": old.value} for label, new, old in pairs
            ],
            "differences": differences,
            "operators": changes,
            **(
                {
                    "ratios": {
                        pair[0].replace(" ", "_"): each.value
                        for pair, each in zip(pairs, changes_by_phase, strict=True)
                    }
                }
                if phases
                else {}
            ),
        }
        if differences:
            message = "the baseline is from another machine or other settings"
            run.add_finding(Finding("baseline", "warning", message, details=conditions.describe(differences)))

        rows = [
            (label, f"{text.duration(new.value)}, was {text.duration(old.value)}")
            for label, new, old in pairs
        ]
        rows.append(("ratio", spell_ratio(section)))
        run.console.show(f"baseline: {verdict(section)}", *text.table(rows), *_render(changes))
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


def verdict(section: Mapping[str, Any]) -> str:
    is_within = section["ratio"] <= 1 + section["max_regression_percent"] / 100
    return "FAILED" if not section["passed"] else "passed" if is_within else "undecided"


def spell_ratio(section: Mapping[str, Any]) -> str:
    low, high = section["ratio_interval"] or (math.nan,) * 2
    limit = 1 + section["max_regression_percent"] / 100
    return f"{section['ratio']:.3f}× ({low:.3f} to {high:.3f} within noise), limit {limit:g}×"


def allowed_slowdown(run: Run) -> float:
    """Return the allowed slowdown, in percent."""
    given = run.stash[MAX_REGRESSION]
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


def _phase_times(report: Mapping[str, Any]) -> dict[str, stats.Estimate]:
    """Return the time of each token and of the first, if the report is of a generation."""
    times = {}
    for label, key in (("each token", "per_token"), ("first token", "first_token")):
        if (figures := report.get("generation", {}).get(key)) and figures["iterations"]:
            # The quickest generations of a data set are only those with the shortest prompts.
            is_varied = "feed" in report or report["inputs"]["sets"] > 1
            times[label] = (
                _median_of(figures) if is_varied else least_level(list(map(_positive, figures["best_ms"])))
            )
    return times


def _median(timing: Timing) -> stats.Estimate:
    return _median_of(timing.as_json())


def _median_of(figures: Mapping[str, Any]) -> stats.Estimate:
    low, high = map(_positive, figures["median_interval_ms"] or (figures["min_ms"], figures["max_ms"]))
    return stats.around(_positive(figures["median_ms"]), max(MIN_UNCERTAINTY, math.sqrt(high / low) - 1))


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
        "new tokens": report.get("generation", {}).get("max_new_tokens"),
        "rewrites": report["model"].get("passes"),
    }


def _operator_times(operators: Iterable[Mapping[str, Any]]) -> dict[tuple[str, str], float]:
    """Return the times by type and by the user's name, as the engine numbers its own names anew."""
    times: dict[tuple[str, str], float] = {}
    for entry in operators:
        key = (str(entry["op_type"]), str(entry["main_node"] or "(added by the engine)"))
        key = (key[0], f"{entry['phase']}: {entry['layer']}") if "phase" in entry else key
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
