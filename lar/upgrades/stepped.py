"""What the first release's reports lack of profiles, benchmarks, baselines and training."""

from typing import Any


def upgrade(report: dict[str, Any]) -> None:
    """Add each key that today's reports have and that can be worked out from the rest."""
    for data in filter(None, map(report.get, ("benchmark", "profile"))):
        for entry in data.get("operators", ()):
            if "typical_us" not in entry:  # The means stand in for the typical times.
                entry["typical_us"] = entry["total_us"] / data["profiled_runs"]
                entry["typical_percent"] = entry["percent"]
                entry |= {"module": entry.get("module"), "source": None}
            if "run_us" in entry:
                entry.setdefault("layer", f"({entry['op_type']})")
        for group in data.get("without_macs", ()):
            group.setdefault("typical_percent", group["percent"])
    if (baseline := report.get("baseline")) and "times" not in baseline:
        now, before = report["timing"]["median_ms"], baseline["median_ms"]
        baseline["times"] = [{"label": "median", "now_ms": now, "before_ms": before}]
    if train := report.get("train"):
        errors = (found["check"] for found in report["findings"] if found["severity"] == "error")
        train.setdefault("diverged", "train" in errors)
