"""The hooks that only built-in plugins implement. They are no part of the public API."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lar.hookspecs import hookspec

if TYPE_CHECKING:
    import pluggy

    from lar.context.run import Run
    from lar.errors import LarError
    from lar.flags import Flags
    from lar.iteration import Iteration
    from lar.results import Result
    from lar.results.formats import ReportFormat
    from lar.runner.failure import EngineFailure


@hookspec
def lar_report_formats() -> Iterable[ReportFormat] | None:
    """Return the formats that your flags write a report in."""


@hookspec
def lar_before_options(path: Path, flags: Flags, hook: pluggy.HookRelay) -> None:
    """The model is located, and no option is created yet. A setting's flag can still be assigned."""


@hookspec
def lar_replace_model(run: Run) -> None:
    """The model is about to be read, and can still `move_to` another file."""


@hookspec(firstresult=True)
def lar_cure(run: Run, remedy: str | None, frees_batch: bool) -> list[str] | None:
    """Return the lines that end an error or a finding with the command that cures the run's model.

    There are none unless a trial shows that it does, through this remedy or, with None, through any.
    """


@hookspec(firstresult=True)
def lar_remedies_are_portable(flags: Flags) -> bool | None:
    """Return whether the remedies for a converted model must be portable. Without an answer it gets none."""


@hookspec(firstresult=True)
def lar_cure_error(run: Run, error: LarError) -> list[str] | None:
    """Return what `lar_cure` does, for the error that ends the run, before that is traced to a node."""


@hookspec
def lar_after_call(run: Run, iteration: Iteration) -> None:
    """A stepped model has run the call that `lar_check_inputs` was just given, so its outputs are known."""


@hookspec
def lar_after_engine_error(run: Run, failure: EngineFailure | None) -> None:
    """The run ends in an engine's error. `failure` is None unless that was traced in the run's model."""


@hookspec
def lar_describe_report(report: Mapping[str, Any]) -> Iterable[Result] | None:
    """Return the Results of your data in a stored report that has no `results`, which is upgraded by them."""
