"""The end of a run with --check_all: the table, and then the findings."""

from collections.abc import Generator
from typing import Any

from lar import Check, Option, Result, Run, Verdict, hookimpl
from lar_plugins.checks.check_all.table import gravity, rows_of, spell


class AllChecks(Option):
    def lar_configure(self, run: Run) -> None:
        run.cleanup.callback(self._show_findings, run)  # An error that ends the run must not hide them.

    @hookimpl(wrapper=True)
    def lar_add_results(self, run: Run) -> Generator[None, Any, Any]:
        results = yield
        run.stopped |= run.has_failed  # No job starts on a model that has failed.
        return results

    # Around all other plugins, as any of them may still add a finding.
    @hookimpl(wrapper=True, tryfirst=True)
    def lar_after_run(self, run: Run) -> Generator[None, Any, Any]:
        results = yield
        rows = rows_of(run.results, run.findings)
        run.report["checks"] = [row._asdict() for row in rows]
        run.console.show(*spell(rows))
        if all(row.verdict is Verdict.NOT_APPLICABLE for row in rows):
            run.note("the model runs, but nothing was checked; check the ONNX file that it was made from")
        self._show_findings(run)
        return results

    def lar_after_engine_error(self, run: Run) -> None:
        """Report the checks as unfinished. The error is shown in place of a table, and sets the exit code."""
        reason, known = "the engine's error ended the run", {result.name for result in run.results}
        checks = (
            one
            for one in (*(option for _, option in run.plugins.options), *run.plugins.added_checks)
            if isinstance(one, Check)
        )
        left = (
            Result(one.name, one.title, reason, verdict=Verdict.STOPPED)
            for one in checks
            if one.name not in known
        )
        rows = rows_of([*run.results, *(result.settled(run.findings) for result in left)], run.findings)
        run.report["checks"] = [row._asdict() for row in rows]

    def _show_findings(self, run: Run) -> None:
        held, run.held_findings = run.held_findings, []
        blanks = []
        for finding in sorted(held, key=gravity):
            # Each check that lacks evidence has its row, and all have the one cure.
            if (blank := finding.data.get("blank_outputs")) is None or blank not in blanks:
                blanks.append(blank)
                run.show_finding(finding)
