"""The file of --report, in which no earlier run's verdict may outlast the start of this one."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lar.errors import UsageError
from lar.files.guard import FileGuard, unwatched
from lar.files.write import is_stream, open_whole, write_json
from lar.flags.arguments import Arguments
from lar.runner.report import read_report, unfinished_report


def unfinished(stage: str) -> str:
    return f"the run has not finished: it is in the stage {stage}, or was killed or crashed there"


def named_file(arguments: Arguments, flag: str) -> Path | None:
    """Return the file that a flag names, from arguments that may be faulty in any other way."""
    given = arguments.values_of(flag)
    return Path(os.path.expanduser(given[-1])) if given else None


def old_file(arguments: Arguments, model: Path | None, flag: str) -> Path | None:
    """Return the flag's file if it exists and no other argument names it, so the run does not read it."""
    path = named_file(arguments, flag)
    with suppress(OSError, ValueError):
        if path and path.is_file() and not is_stream(path):
            own = Arguments(f"--{flag}={value}" for value in arguments.values_of(flag)).count_mentions(path)
            is_model = model is not None and model.exists() and model.samefile(path)
            return None if is_model or arguments.count_mentions(path) > own else path
    return None


class ReportFile:
    """The report's file.

    Until the flags are known to be good, it replaces only a report of lar's, and none that is read.
    """

    def __init__(self, arguments: Arguments, model: Path | None, guard: FileGuard) -> None:
        self.path = named_file(arguments, "report")
        self._model, self._guard = model, guard
        self._old: bytes | None = None
        """The report that was there, until it is sure that this run does not read it."""
        self._holds_placeholder = self._is_checked = False
        if old_file(arguments, model, "report"):
            self._take_over()
            self.enter_stage("start")

    def confirm(self) -> None:
        """Say that the flags are good, and that the run reads no file by this name so far."""
        self._is_checked = True
        if self.path and not self._holds_placeholder and not is_stream(self.path):
            self._take_over()

    def doubt(self) -> None:
        """Take back `confirm`: the file may be one of the run's inputs after all."""
        self._is_checked = False

    def enter_stage(self, stage: str) -> None:
        """Leave in the file what has to stand there if the process dies in this stage."""
        if not (self.path and self._holds_placeholder):
            return
        try:
            with unwatched():
                write_json(self.path, unfinished_report(self._model, unfinished(stage)))
        except UsageError:
            # On a full disk or in a read-only folder, no verdict is still better than the old.
            with suppress(OSError):
                os.truncate(self.path, 0)
        self._guard.add_placeholder("report", self.path)

    def write(self, report: Mapping[str, Any]) -> None:
        if self.path and (self._is_checked or self._holds_placeholder):
            write_json(self.path, report)

    def give_back(self) -> None:
        """Leave the file as it was found, because the run reads it or there was no run to report."""
        if self.path and self._holds_placeholder:
            if self._old is None:
                self.path.unlink(missing_ok=True)
            else:
                with unwatched(), open_whole(self.path) as file:
                    file.write(self._old)
        self.path = None

    def _take_over(self) -> None:
        assert self.path
        with suppress(UsageError, OSError), unwatched():
            if self.path.exists():
                read_report(self.path)
                self._old = self.path.read_bytes()
            self._holds_placeholder = True
