"""The first screen: the run's verdict, that of each check, and the findings with like ones folded."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lar import ExitCode, text
from lar.page import Section
from lar.results.page_parts import VerdictLine

MIN_FOLDED = 3
MAX_FINDINGS = 200
"""The most kinds of finding that are shown, and the most like findings under each."""

Entry = Mapping[str, Any]


class PageVerdict(NamedTuple):
    tone: str
    word: str
    reason: str
    key: str = ""
    """The key of the section that the verdict belongs to."""


class FindingGroup(NamedTuple):
    first: Entry
    like: Sequence[Entry]
    size: int
    """The number of findings, with the first and with those that are too many to show."""


def of_checks(report: Entry, sections: Sequence[Section]) -> list[PageVerdict]:
    """A check is whatever has `passed` in the report, or has failed. So a plugin's check is among them."""
    lines = {s.key: block for s in sections for block in s.blocks if isinstance(block, VerdictLine)}
    failed = {f["check"]: f["message"] for f in reversed(report["findings"]) if f["severity"] == "error"}
    judged = (key for key, results in report.items() if isinstance(results, Mapping) and "passed" in results)
    verdicts = []
    for key in dict.fromkeys([*lines, *judged, *failed]):
        tone, word = _outcome(report, key, key in failed)
        plain = f"{key}: {failed.get(key) or word.lower()}"
        is_told = key in lines and (key not in failed or "FAILED" in lines[key])
        verdicts.append(PageVerdict(tone, word, lines[key] if is_told else plain, key))
    return sorted(verdicts, key=lambda verdict: ("error", "warning", "fine").index(verdict.tone))


def of_run(report: Entry, checks: Sequence[PageVerdict]) -> PageVerdict:
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    if report["exit_code"] == ExitCode.INTERRUPTED:
        return PageVerdict("warning", "Interrupted", "The results cover only a part of the run.")
    if "error" in report:
        return PageVerdict("error", "Did not finish", report["error"].partition("\n")[0])
    if errors:
        return PageVerdict("error", "Failed", f"{errors[0]['check']}: {errors[0]['message']}")
    if not checks:
        return PageVerdict("plain", "Ran", "No check was asked for, so nothing was judged.")
    if failed := [check for check in checks if check.tone == "error"]:
        return PageVerdict("error", "Failed", failed[0].reason)
    if doubtful := [check.key for check in checks if check.tone != "fine"]:
        return PageVerdict("warning", "Passed in part", f"No check failed, but see {text.listing(doubtful)}.")
    return PageVerdict("fine", "Passed", f"{text.count(len(checks), 'check')} ran, and nothing failed.")


def tally(findings: Sequence[Entry]) -> str:
    errors = sum(finding["severity"] == "error" for finding in findings)
    counts = (errors, "error"), (len(findings) - errors, "warning")
    return " and ".join(text.count(count, noun) for count, noun in counts if count) or "No findings"


def fold(findings: Sequence[Entry]) -> Iterator[FindingGroup]:
    """Yield the findings in groups of like ones.

    Findings are alike if they differ only in their numbers, and in the tensor or node that they name.
    """
    kinds: dict[tuple[str, str, str], list[Entry]] = {}
    for finding in sorted(findings, key=lambda finding: finding["severity"] != "error"):
        message = finding["message"].replace(finding["tensor"] or finding["node"] or "\0", "", 1)
        kinds.setdefault(
            (finding["check"], finding["severity"], re.sub(r"\d[\d.,]*", "", message)), []
        ).append(finding)
    for first, *like in kinds.values():
        if len(like) + 1 >= MIN_FOLDED:
            yield FindingGroup(first, like[:MAX_FINDINGS], len(like) + 1)
        else:
            yield from (FindingGroup(finding, (), 1) for finding in (first, *like))


def _outcome(report: Entry, key: str, has_errors: bool) -> tuple[str, str]:
    results = report[key] if isinstance(report.get(key), Mapping) else {}
    passed, coverage = results.get("passed", True), results.get("coverage", {})
    is_cut_short = report["exit_code"] == ExitCode.INTERRUPTED
    if has_errors or (passed is False and not is_cut_short and coverage.get("items_checked", 1)):
        return "error", "Failed"
    if not coverage.get("items_checked", 1):
        return "warning", "Not checked"
    if not passed:
        return "warning", "Stopped" if is_cut_short else "Undecided"
    if not coverage.get("complete", True):
        return "warning", "In part"
    has_warnings = any(finding["check"] == key for finding in report["findings"])
    return ("warning", "Warned") if has_warnings else ("fine", "Passed")
