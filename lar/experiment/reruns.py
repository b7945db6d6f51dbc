"""Running lar again from within a run, with what makes the model the same."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lar import api, text
from lar.context.run import Run
from lar.errors import UsageError
from lar.graph.passes import AppliedPass


class _OuterRun:
    """A plugin through which the outer run reaches the inner one."""

    def __init__(self, adjust: Callable[[Run], None]) -> None:
        self._adjust = adjust

    def lar_before_load(self, run: Run) -> None:
        self.inner, run.progress.is_inner = run, True
        self._adjust(run)


def run_again(
    path: Path, flags: Mapping[str, Any], plugins: Iterable[object], adjust: Callable[[Run], None]
) -> Run:
    """Run lar quietly, and return the run when it has ended. `adjust` may change it before it loads."""
    outer = _OuterRun(adjust)
    api.run(path, plugins=[*plugins, outer], **{**flags, "quiet": True})
    return outer.inner


def check_same_passes(expected: Sequence[AppliedPass], run: Run) -> None:
    """Refuse a run that was to repeat another's model, unless its rewrites have given the same graph."""
    compare_passes(expected, run.model.applied_passes)


def compare_passes(expected: Sequence[AppliedPass], applied: Sequence[AppliedPass]) -> None:
    if spell_passes(expected) != spell_passes(applied):
        here, there = (text.listing(spell_passes(p)) or "none" for p in (applied, expected))
        raise UsageError(
            f"the model is rewritten by {here}, but in the main run by {there}",
            "A plugin's rewrite has to give the same graph in every run.",
        )


def spell_passes(passes: Sequence[AppliedPass]) -> list[str]:
    return [f"{applied.name} ({applied.digest[:12]})" for applied in passes]
