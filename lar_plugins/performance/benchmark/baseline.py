"""--baseline: is this run slower than an earlier report's?"""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lar import Finding, Result, Run, UsageError, Verdict, read_report, stats, text
from lar.flags import Trait
from lar.results import Block, Column, Facts, Figure, Table
from lar.timing import conditions
from lar.timing.figures import Timing
from lar.timing.operator_tables import microseconds
from lar.timing.race import is_within
from lar.timing.starvation import starved_share
from lar_plugins.performance.benchmark.best_burst import MIN_UNCERTAINTY, least_level
from lar_plugins.performance.benchmark.calibration import MachineSpeed
from lar_plugins.performance.benchmark.machine_change import LEAST_HANDOVER_CHANGE, MachineChange

CHANGES_SHOWN = 5
SLICE_MS = 3
"""Most runs that are shorter end before the scheduler steps in, so a busy machine leaves their median."""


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
            self._median = _median(timing.as_json())
            self.best_burst = _best_burst(report.get("benchmark", {}), timing)
            self._conditions = _conditions(report, timing)
            self._phases = _phase_times(report)
            self._machine = MachineSpeed.of_report(report)
            self._starved = starved_share(report.get("findings", ()), "benchmark")
            self._times = _operator_times(report.get("benchmark", {}).get("operators", ()))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            advice = "Write one with: lar MODEL --benchmark --report FILE"
            raise UsageError(f"--baseline: {path} is not a report of lar's", advice) from error

    def judge(self, run: Run, timing: Timing, benchmark: Mapping[str, Any]) -> None:
        """Add the Result of holding this run to the baseline."""
        allowed, phases = float(run.flags["max_regression"]), _phase_times(run.report)
        if bool(phases) != bool(self._phases):
            raise UsageError(f"--baseline: only one of this run and {self._path} is a generation")
        # Texts differ in length, so a generation is judged by its phases, of which the worst counts.
        if phases:
            pairs = {
                label: (now, self._phases[label]) for label, now in phases.items() if label in self._phases
            }
        else:
            pairs = {"median": (_median(timing.as_json()), self._median)}
            if (best := _best_burst(benchmark, timing)) and self.best_burst:
                pairs["when calm"] = best, self.best_burst
        ratios, limit = {label: stats.ratio(*pair) for label, pair in pairs.items()}, 1 + allowed / 100
        worst = max(ratios.values(), key=lambda each: (each.is_above(limit), each.value))
        change = ratios.get("when calm", worst)
        is_long = min(max(new.value, old.value) for new, old in pairs.values()) >= SLICE_MS
        machine = self._machine_change(run, is_calm="when calm" in ratios, is_long=is_long)
        if change.interval:
            change = change._replace(interval=machine.widen(change.interval, limit))
        now = run.report | {"environment": run.environment(), "model": run.model.describe()}
        differences = conditions.differences(self._conditions, _conditions(now, timing))
        data = {
            "path": self._path,
            "passed": not change.is_above(limit),
            "max_regression_percent": allowed,
            "median_ms": self._median.value,
            "ratio": change.value,
            "ratio_interval": change.interval,
            "times": [
                {"label": label, "now_ms": new.value, "before_ms": old.value}
                for label, (new, old) in pairs.items()
            ],
            **machine.as_json(limit),
            "differences": differences,
            "operators": _changes(self._times, _operator_times(benchmark["operators"])),
        }
        if phases:
            data["ratios"] = {label.replace(" ", "_"): ratio.value for label, ratio in ratios.items()}
        if differences:
            message = "the baseline is from another machine or other settings"
            run.add_finding(Finding("baseline", "warning", message, details=conditions.describe(differences)))
        if change.is_above(limit):
            message = f"{change.value - 1:.1%} slower than {self._path}, and {allowed:g}% is allowed"
            run.add_finding(Finding("baseline", "error", message))
        elif machine.differs(limit) or (machine.have_cores_moved and not is_within(change, limit)):
            message = f"undecided, as the machine {_spell_machine(data)}"
            advice = ["Run again on an idle machine, or time both in turn with --versus OLD or engine:PATH."]
            run.add_finding(Finding("baseline", "warning", message, details=advice))
        elif not is_within(change, limit):
            message = f"noise leaves open whether it is over {allowed:g}% slower: raise --iter and --max_time"
            run.add_finding(Finding("baseline", "warning", message))
        run.add_result(describe(data))
        if not self._times:
            run.note(
                f"{self._path} was written without --benchmark, so it has no operators and no calm latency"
            )

    def _machine_change(self, run: Run, *, is_calm: bool, is_long: bool) -> MachineChange:
        """Return how the machine differs from the baseline's, in the stretches from which the times are."""
        then, now, handover = self._machine, MachineSpeed.of_report(run.report), 1.0
        if then and now:
            speed = now.calm_us / then.calm_us if is_calm else now.median_us / then.median_us
            starved = then.starved_percent / 100, now.starved_percent / 100
            new, old = (day.calm_handover_us if is_calm else day.handover_us for day in (now, then))
            handover = new / old if new and old else 1
            # A baseline whose cores were mostly apart may have had no calm burst, and hide a slowdown.
            if 0 < LEAST_HANDOVER_CHANGE * now.handover_us <= then.handover_us:
                handover = now.handover_us / then.handover_us
        else:
            findings = (finding.as_json() for finding in run.findings)
            speed, starved = None, (self._starved, starved_share(findings, "benchmark"))
        # Threads wait for each other, so with several even a short run feels that one of them is held up.
        is_felt = is_long or (now is not None and run.engine.threads != 1)
        if not is_felt:
            return MachineChange(speed, waiting=1, handover=handover)
        waiting = max(1 - starved[0], 0.01) / max(1 - starved[1], 0.01)
        had_calm = is_calm and now is not None and not now.calm_starved_percent
        return MachineChange(speed, waiting, both_waited=min(starved), had_calm=had_calm, handover=handover)


def _spell_machine(data: Mapping[str, Any]) -> str:
    ratio, words = data["machine_ratio"], "is as fast as it was for the baseline"
    if abs(ratio - 1) >= 0.005:
        change = f"{max(ratio, 1 / ratio) - 1:.0%} {'slower' if ratio > 1 else 'faster'}"
        words = f"is {change} than it was for the baseline"
    if handover := data.get("handover_ratio"):
        words += f", and its cores take {handover:.2g} times as long to pass data to each other"
    return words


def describe(data: Mapping[str, Any]) -> Result:
    """Return the Result of the baseline's data in the report."""
    ratio, limit = data["ratio"], 1 + data["max_regression_percent"] / 100
    is_clear = is_within(stats.Estimate(ratio, data["ratio_interval"]), limit)
    is_clear = is_clear and not data.get("machine_differs")
    verdict = Verdict.FAILED if not data["passed"] else Verdict.PASSED if is_clear else Verdict.UNDECIDED
    facts = {}
    for time in data["times"]:
        now, before = time["now_ms"], time["before_ms"]
        facts[time["label"]] = Figure(now, f"{text.duration(now)}, was {text.duration(before)}")
    low, high = data["ratio_interval"] or (math.nan, math.nan)
    facts["ratio"] = Figure(ratio, f"{ratio:.3f}× ({low:.3f} to {high:.3f} within noise), limit {limit:g}×")
    if (machine := data.get("machine_ratio")) is not None:
        facts["machine"] = Figure(machine, _spell_machine(data).removeprefix("is "))
    blocks: list[Block] = [Facts(facts)]
    if rows := [(one["before_us"], one["now_us"], one["op_type"], one["name"]) for one in data["operators"]]:
        columns = (Column("was", microseconds), Column("now", microseconds), "type", "changed most")
        blocks.append(Table(columns, rows, brief=CHANGES_SHOWN))
    change = Figure(ratio, f"{abs(ratio - 1):.1%} {'slower' if ratio > 1 else 'faster'}")
    return Result(
        "baseline",
        "Baseline",
        "",
        blocks,
        details=[f"The baseline is {data['path']}."],
        verdict=verdict,
        data=data,
        highlights={"than the baseline": change},
        rank=21,
    )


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
                _median(figures) if is_varied else least_level(list(map(_positive, figures["best_ms"])))
            )
    return times


def _median(figures: Mapping[str, Any]) -> stats.Estimate:
    low, high = map(_positive, figures["median_interval_ms"] or (figures["min_ms"], figures["max_ms"]))
    return stats.around(_positive(figures["median_ms"]), max(MIN_UNCERTAINTY, math.sqrt(high / low) - 1))


def _positive(figure: Any) -> float:
    if not 0 < float(figure) < math.inf:
        raise ValueError
    return float(figure)


def _conditions(report: Mapping[str, Any], timing: Timing) -> dict[str, Any]:
    shapes = (entry["shape"] for entry in report.get("inputs", {}).get("first_set", ()))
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
