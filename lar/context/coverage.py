"""Telling what a check has left out, for its verdict and for --fail_on_skipped."""

from lar.context.run import Run
from lar.results.coverage import Coverage
from lar.results.findings import Finding
from lar.stash import Key

COVERAGE: Key[dict[str, Coverage]] = Key(dict)
"""What each check has seen, once it has given its verdict."""
DATA = "data"
"""The check of a finding about data that was given and is left out. That is a gap in every check."""


def warn_of_gap(run: Run, check: str, message: str) -> None:
    """Warn, once, of something that the check was asked to see and cannot."""
    if not any(finding.message == message for finding in run.findings):
        run.add_finding(Finding(check, "warning", message, data={"gap": True}))


def measure_coverage(run: Run, check: str, input_sets: int) -> Coverage:
    """Return the coverage of a check that has seen this many input sets, and keep it for the run."""
    if feed := run.inputs.reader:
        done = min(input_sets, max(1, run.progress.next_iteration), feed.iterations)
        checked = feed.locate(done - 1)[0].stop if done else 0
        counts = checked, feed.locate(feed.iterations - 1)[0].stop, "item"
    else:
        counts = min(input_sets, len(run.inputs.sets)), len(run.inputs.sets), "input set"
    gaps = [found for found in run.findings if found.check in (check, DATA) and found.data.get("gap")]
    skipped = sum(gap.data.get("skipped", 0) for gap in gaps)
    run.stash[COVERAGE][check] = coverage = Coverage(*counts, skipped, [gap.message for gap in gaps])
    return coverage
