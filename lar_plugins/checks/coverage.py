"""--fail_on_skipped: a check that leaves anything out fails."""

from collections.abc import Generator
from typing import Any

from lar import Finding, Flags, Option, Run, hookimpl, text


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch("fail_on_skipped", "Fail if a check skips a tensor, an output or an item of the feed.")


def lar_create_option(flags: Flags) -> Option | None:
    return FailOnSkipped() if flags["fail_on_skipped"] else None


class FailOnSkipped(Option):
    # First, as a gate that fails in the end has not cut the run short.
    @hookimpl(wrapper=True)
    def lar_add_results(self, run: Run) -> Generator[None, Any, Any]:
        self._was_stopped = run.interrupted or run.has_failed
        return (yield)

    # Around the other plugins, as any of them may still warn of a gap.
    @hookimpl(wrapper=True)
    def lar_after_run(self, run: Run) -> Generator[None, Any, Any]:
        results = yield
        gaps = [finding.message for finding in run.findings if finding.data.get("gap")]
        if not self._was_stopped:  # Or the items that are left out are the failure's doing.
            shares = {result.name: result.coverage.share for result in run.results if result.coverage}
            gaps += (f"the {check} check saw only {share}" for check, share in shares.items() if share)
        if gaps and not run.interrupted:
            message = f"--fail_on_skipped is set, and the checks left {text.count(len(gaps), 'gap')}"
            run.add_finding(Finding("coverage", "error", message, details=gaps))
        return results
