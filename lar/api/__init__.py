"""lar as a function."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lar.api.keywords import Keywords, wrong_type
from lar.api.report import Report
from lar.api.scratch import Scratch, ScratchConsole
from lar.errors import LarError
from lar.runner import report as stored
from lar.runner.runner import Runner

if TYPE_CHECKING:
    import onnx


def run(
    model: str | os.PathLike[str] | onnx.ModelProto | bytes | None = None,
    *,
    plugins: Iterable[object] = (),
    **flags: Any,
) -> Report:
    """Do what `lar MODEL --flag value` does, and return the report.

    The model, and a reference such as `compare`, is a path, a ModelProto or the bytes of a file. `input`,
    `expect` and `feed` also take an array, a dict of arrays by name, or an iterable with one of those for
    each set or item. With `iter`, a feed that is no list is read only one batch further than it is run.

    A switch takes a bool. A flag that may be repeated takes a list, as does one of values with commas between
    them, and a flag of `name:value` pairs takes a dict. `plugins` are added to the installed ones.

    A failed check is in the report. What would exit with 2 or 3 raises a `LarError`.
    """
    if isinstance(plugins, str):
        plugins = [plugins]
    if not isinstance(plugins, Iterable):
        raise wrong_type("plugins", plugins, "a list")
    with closing(Scratch()) as scratch:
        try:
            return Report(_Function(model, plugins, flags, scratch).run())
        except LarError as error:
            error.message, error.details = scratch.hide([error.message, error.details])
            error.args = (error.message,)
            raise


def read_report(file: str | os.PathLike[str]) -> Report:
    """Return a stored report, of this version or an earlier one. Any other file is a LarError."""
    return Report(stored.read_report(file))


class _Function(Runner):
    def __init__(
        self, model: object, plugins: Iterable[object], flags: dict[str, Any], scratch: Scratch
    ) -> None:
        path = Path(model) if isinstance(model, str | os.PathLike) else None
        super().__init__(Keywords(flags, scratch, None if path else model), plugins, path)
        self.console, self._scratch = ScratchConsole(scratch), scratch

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=5)

    def reword(self, report: dict[str, Any]) -> None:
        report |= self._scratch.hide(report)
