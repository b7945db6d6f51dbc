"""What the company of an item does to its outputs."""

from collections.abc import Mapping
from typing import Any

from lar import Result, Verdict, text
from lar.judging.blanks import NO_EVIDENCE
from lar.judging.result import ERRORS, task_blocks
from lar.results import Coverage, Table

CHECK, TITLE = "check_batch", "Batches"
CAUSES = {
    "neighbours": "its neighbours",
    "place": "its place in the batch",
    "size": "the size of the batch",
    "padding": "masked padding",
}
TRIED = {"neighbours": "other items and places", "padding": "masked padding"}
LEGEND = (
    "Each item was run by itself, and then in company. A row has the greatest change in its outputs. "
    "Without a given bound, a change counts as rounding if no node makes it, even if later ones amplify it."
)


def describe(data: Mapping[str, Any], coverage: Coverage) -> Result:
    """Return the Result of the check's data in the report."""
    verdict = Verdict.PASSED if data["passed"] else Verdict.FAILED
    if data["cause"]:
        summary = f"an item's outputs depend on {CAUSES[data['cause']]}"
    elif data.get("blank") or not data["passed"]:
        summary = NO_EVIDENCE
    else:
        along = f" along {data['batch_dim']}" if data["batch_dim"] else ""
        padded = ", padded or not," if "padding" in data["effects"] else ""
        summary = f"each item{along}{padded} within {data['rule']}"
        if data.get("shares_scale"):
            summary += ", but for the scale of its dynamic quantisation"
        if data.get("random"):
            summary += f"; a random operator draws {text.listing(data['random'], 3)}"
    keys = ("trials", "max_abs_error", "snr_db", "output")
    rows = [[TRIED[kind], *(worst[key] for key in keys)] for kind, worst in data["effects"].items()]
    table = Table(["with", "trials", ERRORS["max_abs_error"], ERRORS["snr_db"], "worst output"], rows)
    return Result(
        CHECK,
        TITLE,
        summary,
        [table, *task_blocks(data.get("task"))],
        details=[LEGEND],
        verdict=verdict,
        coverage=coverage,
        data=data,
        rank=43,
    )
