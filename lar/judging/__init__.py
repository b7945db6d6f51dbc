"""Whether two values agree: tolerances, gates and the figures that they bound."""

from lar.judging.blanks import NO_EVIDENCE, require_evidence
from lar.judging.clues import Clues
from lar.judging.evidence import Evidence
from lar.judging.figures import OutputFigures
from lar.judging.gates import spell_figure
from lar.judging.in_run import conclude, conclude_task, error_at, items_of, judge_for, judge_for_trials
from lar.judging.judge import Items, Judge
from lar.judging.masks import is_mask
from lar.judging.result import outputs_table, task_blocks, task_details
from lar.judging.task import Outcome, Sides, Standing, Task, Totals

__all__ = [
    "NO_EVIDENCE",
    "Clues",
    "Evidence",
    "Items",
    "Judge",
    "Outcome",
    "OutputFigures",
    "Sides",
    "Standing",
    "Task",
    "Totals",
    "conclude",
    "conclude_task",
    "error_at",
    "is_mask",
    "items_of",
    "judge_for",
    "judge_for_trials",
    "outputs_table",
    "require_evidence",
    "spell_figure",
    "task_blocks",
    "task_details",
]
