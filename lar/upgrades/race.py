"""The keys that earlier releases lacked in the reports of --versus, --fitting and --sweep."""

from typing import Any


def upgrade(report: dict[str, Any]) -> None:
    if versus := report.get("versus"):
        for side, file in (("model", report["model"]["path"]), ("other", versus["path"])):
            versus[side] = {"label": file, "engine": {}, **versus[side]}
    if fitting := report.get("fitting"):
        report["fitting"] = {"median_ms": None, "default_ms": None, **fitting}
    if "sweep" in report:
        report["sweep"] = sweep = {"failed": [], "checks": [], **report["sweep"]}
        sweep.setdefault("sizes", sorted({entry["size"] for entry in sweep["points"] + sweep["failed"]}))
        for point in sweep["points"]:
            if step_ms := point.get("per_token_ms"):
                point.setdefault("tokens_per_step", point["tokens_per_second"] * step_ms / 1e3)
