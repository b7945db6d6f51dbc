"""The Result of --check_cache."""

from collections.abc import Mapping
from typing import Any

from lar import Result, Verdict, text
from lar.generation.situations import situation_facts
from lar.judging.blanks import NO_EVIDENCE
from lar.results import Chart, Coverage, Series

CHECK, TITLE = "check_cache", "Cache check"


def describe(data: Mapping[str, Any], coverage: Coverage, *, has_failed: bool) -> Result:
    """Return the Result of the check's data in the report."""
    seen = f"{text.count(data['steps'], 'step')} of {text.count(data['sequences'], 'sequence')}"
    limit, errors = data["limit"], data["errors"]
    rule = f"limit {limit:g}" if limit else "judged by the given tolerance"
    chart = Chart(
        "Error of each step",
        [Series("the worst sequence", range(len(errors)), errors, style="line")],
        x_title="step",
        y_title="error over the logits' spread",
        is_log=True,
        levels={rule: limit} if limit else {},
    )
    situations = data.get("situations", ())
    failed, tried = ([each for each in situations if each["passed"] is wanted] for wanted in (False, True))
    summary = f"{'among ' if has_failed else ''}{seen} against one pass over the whole text"
    if data.get("is_blank"):
        summary = NO_EVIDENCE
    elif failed:
        summary = failed[0]["reason"]
    elif tried:
        summary = f"{seen} against one pass; {text.listing([each['name'] for each in tried])}"
    return Result(
        CHECK,
        TITLE,
        summary,
        [
            f"greatest error {float(data['max_error']):.2g} of the logits' spread; {rule}",
            situation_facts(situations),
        ],
        details=[chart] if any(errors) else [],
        verdict=Verdict.PASSED if data["passed"] else Verdict.FAILED if has_failed else Verdict.STOPPED,
        coverage=coverage,
        data=data,
        rank=42,
    )
