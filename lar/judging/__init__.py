"""Whether two values agree: tolerances, gates, tasks and the figures that they bound.

Its modules are imported on first use, as a check that compares nothing needs few of them.
"""

from typing import TYPE_CHECKING

from lar.lazy import on_first_use

if TYPE_CHECKING:
    from lar.judging.blanks import require_evidence
    from lar.judging.clues import Clues
    from lar.judging.evidence import Evidence
    from lar.judging.figures import OutputFigures
    from lar.judging.gates import spell_figure
    from lar.judging.in_run import conclude, error_at, items_of, judge_for
    from lar.judging.judge import Items, Judge
    from lar.judging.masks import is_mask
    from lar.judging.result import outputs_table
    from lar.judging.task import ItemOutcome, Sides, Task, TaskStanding, Totals

__all__ = [
    "Clues",
    "Evidence",
    "ItemOutcome",
    "Items",
    "Judge",
    "OutputFigures",
    "Sides",
    "Task",
    "TaskStanding",
    "Totals",
    "conclude",
    "error_at",
    "is_mask",
    "items_of",
    "judge_for",
    "outputs_table",
    "require_evidence",
    "spell_figure",
]

# The light ones first.
_MODULES = ("gates", "masks", "figures", "evidence", "blanks", "task", "judge", "result", "in_run")

if not TYPE_CHECKING:
    __getattr__ = on_first_use(__name__, __all__, _MODULES)
