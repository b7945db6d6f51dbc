"""The verdicts of all checks, as the report's `checks` and as a table."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lar import Finding, Result, Verdict, text
from lar.results.findings import first_error
from lar.results.result import of_stray_errors

WIDTH = 100
REASON_LINES = 2
"""The terminal cuts a reason short after these, so that the table fits a screen."""
VERDICTS = (Verdict.FAILED, Verdict.PARTIAL, Verdict.PASSED, Verdict.NOT_APPLICABLE)
ORDER = (
    *("checker", "range", "check_var_value", "expect", "compare", "compare_cpu", "compare_unoptimized"),
    *("check_cache", "check_batch", "check_dims", "check_dispatch"),
)
"""A fault that an earlier check finds can cause those of the later ones, so it is the graver."""


class CheckRow(NamedTuple):
    name: str
    verdict: Verdict
    reason: str


def rows_of(results: Sequence[Result], findings: Sequence[Finding]) -> list[CheckRow]:
    """Return a row for each Result with a verdict, and for each other source of an error."""
    others = (result.settled(findings) for result in of_stray_errors(results, findings))
    rows = (_row(result) for result in (*results, *others) if result.verdict)
    return sorted(rows, key=lambda row: _place(row.name))


def gravity(finding: Finding) -> tuple[bool, bool, int]:
    """Return the key that sorts errors before gaps, and gaps before other warnings."""
    return finding.severity != "error", not finding.data.get("gap"), _place(finding.check)


def spell(rows: Sequence[CheckRow]) -> list[str]:
    """Return the terminal's lines: the tally, and the table."""
    counts = Counter(row.verdict for row in rows)
    tally = ", ".join(f"{counts[verdict]} {_word(verdict)}" for verdict in VERDICTS if counts[verdict])
    heads = text.table((row.name, _word(row.verdict), "|") for row in rows)
    width = max(WIDTH // 2, WIDTH - max(map(len, heads), default=0))
    return [f"checks: {tally or 'none'}", *text.table(line for row in rows for line in _lines(row, width))]


def _lines(row: CheckRow, width: int) -> Iterator[tuple[str, str, str]]:
    reason = text.printable(row.reason)
    first, *rest = textwrap.wrap(
        reason, width, max_lines=REASON_LINES, placeholder=" ...", break_on_hyphens=False
    ) or [""]
    yield row.name, _word(row.verdict), first
    yield from (("", "", line) for line in rest)


def _row(result: Result) -> CheckRow:
    if result.verdict is Verdict.FAILED:
        error = first_error(result.findings, result.name)
        return CheckRow(result.name, result.verdict, error.message if error else result.summary)
    if result.verdict is Verdict.NOT_APPLICABLE:
        return CheckRow(result.name, result.verdict, result.summary)
    if result.verdict is Verdict.PASSED:
        warnings = [text.count(len(result.findings), "warning")] if result.findings else []
        return CheckRow(
            result.name, result.verdict, "; ".join(filter(None, [result.summary, *warnings])) or "no fault"
        )
    gaps = [finding.message for finding in result.findings if finding.data.get("gap")]
    if result.coverage:
        gaps += result.coverage.gaps
        if result.coverage.checked and result.coverage.share:
            gaps.append(f"it saw only {result.coverage.share}")
    return CheckRow(result.name, Verdict.PARTIAL, gaps[0] if gaps else result.summary)


def _place(name: str) -> int:
    return ORDER.index(name) if name in ORDER else len(ORDER)


def _word(verdict: Verdict) -> str:
    return "FAILED" if verdict is Verdict.FAILED else verdict.replace("_", " ")
