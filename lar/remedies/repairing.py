"""What a remedy of `--repair` has beyond any other: a stage, ways to refuse, and a proof of its own."""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

import onnx

from lar.context.run import Run
from lar.errors import ModelError
from lar.remedies.remedy import Remedy
from lar.remedies.working_copy import WorkingCopy

MAX_RIVALS = 16
"""A model whose faults have more readings than this is refused untried."""


class Unrepairable(ModelError):
    """A fault that lar does not cure. The message is the cause, and the details end with the next step."""


class Ambiguous(Unrepairable):
    """A fault whose readings give different numbers, so that only the user can choose."""

    def __init__(self, fault: str, *readings: str) -> None:
        choices = [f"{'Or' if index else 'Either'} {reading}." for index, reading in enumerate(readings)]
        super().__init__(fault, *choices)


class Unproved(Unrepairable):
    """The changed model does not give the numbers that it should."""


class Proof(NamedTuple):
    """A comparison that the repaired model has passed."""

    by: str
    """The stable name of what it was compared with, such as `reference-evaluator`, for `verified_by`."""
    summary: str
    """A sentence that says what was compared, on which inputs, and how near it came."""


class Rival(NamedTuple):
    """Another reading of a fault than the one that a remedy has taken."""

    proto: onnx.ModelProto
    """The model as the remedy would have left it under that reading."""
    refusal: Ambiguous
    """What ends the repair if that model works, and gives other numbers."""


@dataclass
class RepairJob:
    """What the remedies of one repair may know."""

    original: WorkingCopy
    """The model as the user gave it, which is not to be changed."""
    path: Path = Path()
    """Its file."""
    _: KW_ONLY
    frees_batch: bool = False
    """Whether a batch that is declared fixed is to be freed."""
    run: Run | None = None
    """Once the model loads, a quiet run of it with the user's settings, for its inputs and their `maker`."""
    applied: set[str] = field(default_factory=set)
    """The names of the remedies that have changed the model so far."""
    rivals: list[Rival] = field(default_factory=list)
    """The readings that lar repairs too, once it has inputs, to see whether the choice matters."""


class Repair(Remedy):
    """A remedy of `--repair`. One that edits through onnx-ir also derives from `GraphRemedy`.

    It leaves a sound model alone, and raises `Unrepairable` for a fault of its kind that it cannot cure.
    """

    needs_inputs: ClassVar[bool] = False
    """Whether it waits until the others have made the model load, and `input_sets` are known."""
    is_for_invalid: ClassVar[bool] = False
    """Whether it is left out for a model that loads and passes onnx's full check as it is."""
    is_formal: ClassVar[bool] = False
    """Whether it leaves each node's work as it is, so that the model after it can stand for the original."""
    settles_meaning: bool = False
    """Whether its fault leaves the file without a meaning, so that a lenient reader refutes nothing."""
    only_declares: ClassVar[bool] = False
    """Whether it changes nothing that is computed, so that it has no numbers to prove."""
    job: RepairJob

    def prove(self, before: WorkingCopy, after: WorkingCopy) -> Proof | None:
        """Return a proof of its changes, or raise `Unproved`. Both models have `input_sets`.

        Without a proof of its own, the model after it must give the numbers of the one before.
        """
        return None
