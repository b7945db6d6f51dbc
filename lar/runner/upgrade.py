"""Bringing a report of an earlier release up to date as it is read, so that no other code knows of them."""

from typing import Any

Data = dict[str, Any]

_COVERED = ("range", "compare", "expect", "output_shape", "check_var_value", "check_dispatch")
"""The checks of the first release, which measured no coverage."""


def upgrade(report: Data) -> None:
    """Add each key that today's reports have and that follows from the rest. No stored value changes."""
    for key in report.keys() & _COVERED:
        sets = report[key].get("sets", 1)
        checked = report[key].get("sets_checked", sets)
        _add(
            report[key],
            coverage={"complete": checked >= sets, "items": sets, "items_checked": checked, "gaps": []},
        )
    _upgrade_checks(report)
    _upgrade_profiles(report)
    _upgrade_timings(report)


def _upgrade_checks(report: Data) -> None:
    if data := report.get("range"):
        _add(data, passed=not data["out_of_range"], only_harmful=False, origins=[], masks_without_padding=[])
        for entry in (*data["tensors"], *data["constants"], *data["origins"]):
            _add(entry, module=None)
    if (data := report.get("compare")) and "outputs" not in data:
        _add(data, outputs_on_one_side=[], input_variants=[], harmless_masks=[])
        for entry in data["tensors"]:
            _add(entry, module=None)
    for data in filter(None, map(report.get, ("compare", "expect"))):
        _add(data, outputs=[], ignored=[], gates={}, outputs_only=False)
    if data := report.get("check_dispatch"):
        _add(data, has_launch_times=False)
    if data := report.get("train"):
        _add(data, diverged=False)


def _upgrade_profiles(report: Data) -> None:
    """Add the typical times, for which the means stand in."""
    for data in filter(None, map(report.get, ("benchmark", "profile"))):
        for entry in data.get("operators", ()):
            mean_us = entry["total_us"] / data["profiled_runs"]
            if "typical_us" not in entry:
                _add(entry, typical_us=mean_us, typical_percent=entry["percent"], module=None, source=None)
            if "run_us" in entry:
                _add(entry, layer=f"({entry['op_type']})")
        for group in data.get("without_macs", ()):
            _add(group, typical_percent=group["percent"])


def _upgrade_timings(report: Data) -> None:
    if latency := report.get("history", {}).get("latency"):
        _add(latency, slowest=[])
    if data := report.get("baseline"):
        medians = {"label": "median", "now_ms": report["timing"]["median_ms"], "before_ms": data["median_ms"]}
        _add(data, times=[medians])
    if data := report.get("versus"):
        _add(data["model"], label=report["model"]["path"], engine={})
        _add(data["other"], label=data["path"], engine={})
    if data := report.get("fitting"):
        _add(data, median_ms=None, default_ms=None)
    if data := report.get("sweep"):
        _add(data, failed=[], checks=[])
        _add(data, sizes=sorted({entry["size"] for entry in data["points"] + data["failed"]}))
        for point in data["points"]:
            if step_ms := point.get("per_token_ms"):
                _add(point, tokens_per_step=point["tokens_per_second"] * step_ms / 1e3)


def _add(data: Data, **missing: Any) -> None:
    for key, value in missing.items():
        data.setdefault(key, value)
