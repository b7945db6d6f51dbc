"""The end of a run, however it comes: the report, the plugins' last hook, and the clean-up."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from lar.context.run import Run
from lar.errors import ExitCode, LarError, explain
from lar.files.write import strict_json
from lar.models.base import Model
from lar.results.formats import ReportFormat, offered_formats
from lar.runner.plugins import PluginManager
from lar.runner.report import SCHEMA, add_results
from lar.runner.report_file import ReportFile


class Ending:
    """The steps that end a run.

    Each step is taken whatever the others do. The first error decides the exit code.
    """

    def __init__(
        self,
        run: Run,
        plugins: PluginManager,
        file: ReportFile,
        error: BaseException | None,
        reword: Callable[[dict[str, Any]], None],
    ) -> None:
        self._run, self._plugins, self._file, self._error = run, plugins, file, error
        self._reword = reword
        self._report: dict[str, Any] = {}
        self._documents: Sequence[ReportFormat] = ()
        """The formats that are written, or about to be."""

    def conclude(self, command: Sequence[str]) -> dict[str, Any]:
        """Return the report, or raise the error that it holds."""
        run = self._run
        self._attempt(run.console.check_written)
        self._report = report = {
            "schema": SCHEMA,
            **self._outcome(),
            "command": list(command),
            "model": Model.describe(run.model),
            "environment": Model.describe_engine(run.model, run.engine),
            "findings": [],
            "notes": [],
        }
        self._attempt(self._fill_in)
        self._attempt(self._write)
        for error in self._plugins.tell_of_report(run=run, report=report):
            self._fail(error)
        self._attempt(self._write_documents)
        self._attempt(self._clean_up)
        self._attempt(run.console.check_written)
        if self._error:
            raise self._error
        return report

    def _fill_in(self) -> None:
        run, report = self._run, self._report
        report |= {"findings": [finding.as_json() for finding in run.findings], "notes": run.notes}
        report |= strict_json(report)
        misfit = add_results(report, {"results": run.results_as_json()})
        fault = add_results(report, run.report) or misfit
        report["results"] = report.pop("results", [])  # They are long, so they come last.
        report |= strict_json({"model": run.model.describe(), "environment": run.environment()})
        if fault:
            raise fault

    def _write(self) -> None:
        self._reword(self._report)
        self._file.write(self._report)

    def _write_documents(self) -> None:
        run = self._run
        self._documents = [one for one in offered_formats(run.hook) if run.flags[one.flag]]
        if self._documents:
            from lar.runner.documents import write_documents

            write_documents(self._report, run.flags, run.console, run.hook)

    def _correct_documents(self) -> None:
        """Write the documents anew, so that none still says that the run has passed."""
        from lar.runner.documents import write_document

        for one in self._documents:
            with suppress(Exception):  # The error may be this very document's.
                write_document(self._report, one, self._run.flags, self._run.hook)

    def _clean_up(self) -> None:
        """Unwind the run's clean-up stack.

        The callbacks are told of the error, so that one can discard a file or draw the broken node.
        """
        if error := self._error:
            self._run.cleanup.__exit__(type(error), error, error.__traceback__)
        else:
            self._run.cleanup.close()

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except (LarError, KeyboardInterrupt) as error:
            self._fail(error)
        except Exception as error:
            fault = self._plugins.blame(error, "the end of the run")
            if fault is not error:
                fault.__cause__ = error
            self._fail(fault)

    def _fail(self, error: BaseException) -> None:
        if self._error is None:
            self._error = error
            if self._report:
                self._report |= self._outcome()
                with suppress(LarError):  # The file then still says that the run has not finished.
                    self._write()
            if self._documents:
                self._correct_documents()
        elif isinstance(error, LarError) and error is not self._error:
            self._run.console.log(f"warning: {error.message}")

    def _outcome(self) -> dict[str, Any]:
        if self._error is None:
            return {"exit_code": int(ExitCode.CHECK_FAILED if self._run.has_failed else ExitCode.OK)}
        if isinstance(self._error, KeyboardInterrupt):
            return {"exit_code": int(ExitCode.INTERRUPTED)}
        explained = explain(self._error, "lar")
        return {"exit_code": int(explained.exit_code), "error": strict_json(str(explained))}
