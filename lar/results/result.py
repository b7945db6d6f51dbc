"""The outcome of one check or one measurement."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum
from typing import Any

from lar.results.blocks import Block
from lar.results.coverage import Coverage
from lar.results.findings import Finding, first_error


class Verdict(StrEnum):
    """What a check has decided, the gravest first."""

    FAILED = "failed"
    STOPPED = "stopped"
    """The run ended before the check could decide."""
    UNDECIDED = "undecided"
    """The check ran, but its evidence is too weak."""
    PARTIAL = "partial"
    """It found no fault, but did not see all that it was asked to."""
    PASSED = "passed"
    NOT_APPLICABLE = "not_applicable"


@dataclass(frozen=True)
class Result:
    """What a check or a measurement has found. It knows no format, and every format renders it."""

    name: str
    """Its key in the report, and the `check` of its findings."""
    title: str
    summary: str
    """The rest of its first line, as in `range: passed, SUMMARY`. Without one, it has no such line."""
    blocks: Sequence[Block] = ()
    """What every format shows."""
    _: KW_ONLY
    details: Sequence[Block] = ()
    """What follows those in every format but the terminal."""
    verdict: Verdict | None = None
    """A measurement has none. lar lowers it to what the findings and the coverage bear out."""
    coverage: Coverage | None = None
    findings: Sequence[Finding] = ()
    """These are added to the run. An error among them fails it."""
    data: Any = None
    """Plain data for the report, under the name."""
    highlights: Mapping[str, Any] = field(default_factory=dict)
    """A few figures for the top of the page, by their captions."""
    label: str = ""
    """What its first line starts with, if that is not the name."""
    also_shows: Sequence[str] = ()
    """Further keys of the report that it covers."""
    rank: int = 50
    """Lower comes first in a document: the model has 10, timing 20, operators 30 and checks 40."""

    @property
    def headline(self) -> str:
        """Its first line, such as `range: passed on 41 of 50 items, 120 tensors finite`."""
        words = ", ".join(filter(None, (self._outcome, self.summary)))
        return words and f"{self.label or self.name}: {words}"

    def settled(self, findings: Iterable[Finding]) -> Result:
        """Return it with its own among a run's findings, and with the verdict that they bear out.

        So no format can show a pass beside an error, or a full pass of a check that has left something out.
        """
        own, verdict = [finding for finding in findings if finding.check == self.name], self.verdict
        if first_error(own, self.name):
            verdict = Verdict.FAILED
        elif verdict is Verdict.PASSED and self.coverage and not self.coverage.checked:
            verdict = Verdict.STOPPED
        elif verdict is Verdict.PASSED:
            has_gap = any(finding.data.get("gap") for finding in own)
            if has_gap or (self.coverage and not self.coverage.is_complete):
                verdict = Verdict.PARTIAL
        return replace(self, findings=own, verdict=verdict)

    @property
    def _outcome(self) -> str:
        if self.verdict is Verdict.PARTIAL:
            is_measured = self.coverage is not None and not self.coverage.is_complete
            return self.coverage.passed if self.coverage and is_measured else "passed in part"
        if self.verdict is Verdict.FAILED:
            return "FAILED"
        return self.verdict.replace("_", " ") if self.verdict else ""


def of_stray_errors(results: Iterable[Result], findings: Iterable[Finding]) -> list[Result]:
    """Return an empty Result for each source of an error that has none among these."""
    named = {result.name for result in results}
    failed = dict.fromkeys(finding.check for finding in findings if finding.severity == "error")
    return [Result(check, check, "", rank=45) for check in failed if check not in named]
