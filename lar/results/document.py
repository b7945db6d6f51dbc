"""A whole report as Results with one verdict, which is all that the page, Markdown and JUnit are told."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import PureWindowsPath
from typing import Any, Literal, NamedTuple

from lar import text
from lar.errors import ExitCode
from lar.results import cells, listings
from lar.results.blocks import Facts
from lar.results.findings import Finding, first_error
from lar.results.result import Result, Verdict, of_stray_errors
from lar.results.section import Section
from lar.results.stored import restore

MIN_FOLDED = 3
UNLISTED = (
    "schema",
    "exit_code",
    "error",
    "command",
    "calibration",
    "findings",
    "notes",
    "results",
    "checks",
    "history",
    "sketches",
)
"""The keys of a report that are shown in a way of their own, or only on the page."""


class Outcome(NamedTuple):
    """A verdict as a reader sees it."""

    tone: Literal["plain", "fine", "warning", "error"]
    word: str
    reason: str = ""


_OUTCOMES = {
    Verdict.FAILED: Outcome("error", "Failed"),
    Verdict.STOPPED: Outcome("warning", "Stopped"),
    Verdict.UNDECIDED: Outcome("warning", "Undecided"),
    Verdict.PARTIAL: Outcome("warning", "In part"),
    Verdict.PASSED: Outcome("fine", "Passed"),
    Verdict.NOT_APPLICABLE: Outcome("plain", "Not applicable"),
    None: Outcome("plain", "Result"),
}


class Document:
    """What a report says, ready to be rendered in any format."""

    def __init__(self, report: Mapping[str, Any], sections: Callable[[], Sequence[Section]] = tuple) -> None:
        self.sections = sections
        """A function that returns what only the page shows, which may take long to draw."""
        self.name = PureWindowsPath(report["model"]["path"]).name or "lar"  # Either slash splits it.
        self.command: Sequence[str] = report["command"]
        self.error: list[str] = report.get("error", "").splitlines()
        self.is_interrupted = report["exit_code"] == ExitCode.INTERRUPTED
        started = report.get("history", {}).get("started")
        self.date = datetime.fromisoformat(started).strftime("%Y-%m-%d %H:%M %Z") if started else ""
        findings = list(map(Finding.from_json, report["findings"]))
        self.findings = sorted(findings, key=lambda finding: finding.severity != "error")

        results = [listings.describe_model(report), *restore(report), listings.describe_environment(report)]
        shown = {*UNLISTED, *(key for result in results for key in (result.name, *result.also_shows))}
        self.listed = [key for key in report if key not in shown]
        """The keys of the report that no Result shows, and that are therefore listed as they stand."""
        results += (listings.list_data(key, report[key]) for key in self.listed)
        results += of_stray_errors(results, findings)
        self.results = sorted(
            (_explained(one.settled(findings)) for one in results), key=lambda one: one.rank
        )

    @property
    def checks(self) -> list[Result]:
        """The Results that have a verdict, the gravest first."""
        judged = (result for result in self.results if result.verdict)
        return sorted(judged, key=lambda result: list(_OUTCOMES).index(result.verdict))

    @property
    def overview(self) -> list[tuple[Result, Outcome]]:
        """The checks, and then each other Result that has a first line."""
        others = (result for result in self.results if result.headline and not result.verdict)
        return [(result, outcome_of(result)) for result in (*self.checks, *others)]

    @property
    def highlights(self) -> list[tuple[str, str]]:
        """Pairs of a caption and a figure."""
        return [pair for one in self.results for pair in cells.spell_facts(Facts(one.highlights)).items()]

    @property
    def outcome(self) -> Outcome:
        """The verdict of the whole run."""
        checks = [check for check in self.checks if check.verdict is not Verdict.NOT_APPLICABLE]
        if self.is_interrupted:
            return Outcome("warning", "Interrupted", "The results cover only a part of the run.")
        if self.error:
            return Outcome("error", "Did not finish", self.error[0])
        if self.findings and (first := self.findings[0]).severity == "error":
            return Outcome("error", "Failed", f"{first.check}: {first.message}")
        if not checks:
            reason = "No check applies" if self.checks else "No check was asked for"
            return Outcome("plain", "Ran", f"{reason}, so nothing was judged.")
        if checks[0].verdict is Verdict.FAILED:
            return Outcome("error", "Failed", checks[0].headline)
        if doubtful := [check.name for check in checks if outcome_of(check).tone != "fine"]:
            return Outcome("warning", "Passed in part", f"No check failed, but see {text.listing(doubtful)}.")
        return Outcome("fine", "Passed", f"{text.count(len(checks), 'check')} ran, and nothing failed.")

    @property
    def tally(self) -> str:
        errors = sum(finding.severity == "error" for finding in self.findings)
        counts = (errors, "error"), (len(self.findings) - errors, "warning")
        return " and ".join(text.count(count, noun) for count, noun in counts if count) or "No findings"

    def fold_findings(self) -> Iterator[list[Finding]]:
        """Yield the findings in groups that differ only in their numbers, and in their tensor or node."""
        kinds: dict[tuple[str, str, str], list[Finding]] = {}
        for finding in self.findings:
            message = finding.message.replace(finding.tensor or finding.node or "\0", "", 1)
            kind = finding.check, finding.severity, re.sub(r"\d[\d.,]*", "", message)
            kinds.setdefault(kind, []).append(finding)
        for like in kinds.values():
            yield from [like] if len(like) >= MIN_FOLDED else ([finding] for finding in like)


def outcome_of(result: Result) -> Outcome:
    if result.verdict is Verdict.PASSED and result.findings:
        return Outcome("warning", "Warned", result.headline)
    return _OUTCOMES[result.verdict]._replace(reason=result.headline)


def _explained(result: Result) -> Result:
    """Return the result with its first error for a summary, if it has none."""
    error = first_error(result.findings, result.name)
    return replace(result, summary=error.message) if error and not result.summary else result
