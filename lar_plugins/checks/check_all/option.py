"""The end of a run with --check_all: the table, and then the findings."""

from collections.abc import Generator
from typing import Any

from lar import Option, Run, hookimpl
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
        self._show_findings(run)
        return results

    def _show_findings(self, run: Run) -> None:
        held, run.held_findings = run.held_findings, []
        for finding in sorted(held, key=gravity):
            run.show_finding(finding)
