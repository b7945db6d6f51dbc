"""Judging a proposal by its saved files, and keeping the best ones until they are written."""

import copy
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from lar import GraphModel, Model, ModelError, ReferenceModel, Run
from lar.experiment.destination import Destination
from lar.experiment.drafts import restore_metadata, save_draft
from lar.graph.protos import INFERENCE_ERRORS
from lar.judging import Judge
from lar.judging.examples import Example, count_items
from lar.models.stepped import SteppedModel, graph_files
from lar.tensors import Value
from lar.timing.time_limit import TimeBudget
from lar_plugins.transform.convert.data import Division, is_wary, places_of
from lar_plugins.transform.convert.kind import Proposal, Verification

AMPLE_ITEMS, CLEAR_EXCESS = 32, 2.5
MAX_GROWTH = 1.05


@dataclass
class _Saved:
    verification: Verification
    files: list[Path]
    """Each model comes after its weights. The files are kept only if they have passed the search."""
    folds: list[Judge]
    """The figures on each fold of the items that were held back. No search sees them unless one fails."""


class Verifier:
    """The search chooses by its own items alone. Those held back then test its choice, a fold at a time.

    A fold that fails the choice is spent: the search goes on with it, and the next fold is left to test.
    """

    def __init__(
        self,
        run: Run,
        rules: Judge,
        data: Division,
        destination: Destination,
        scratch: Path,
        budget: TimeBudget,
    ) -> None:
        self._run, self._rules, self._data = run, rules, data
        self._destination, self._scratch, self._budget = destination, scratch, budget
        self._is_wary = is_wary(run, rules)
        self._saved: list[_Saved] = []
        self.attempts = 0
        self.spent_folds = 0
        self.inherited_faults: dict[GraphModel, str] = {}
        """What onnx's checker says of each saved file whose original it refuses too."""
        self.ignores_device = False

    @property
    def best(self) -> Verification | None:
        """The smallest that has passed or, while none has, the nearest."""
        return self._best.verification if self._saved else None

    @property
    def files(self) -> list[Path]:
        """The files of `best` if it has passed."""
        return self._best.files if self.best and self.best.passed else []

    @property
    def held_back(self) -> Judge | None:
        """The figures of `best` on the folds that are not spent or, if none is left, on all."""
        folds = self._best.folds if self._saved else []
        return _joined(folds[self.spent_folds :] or folds)

    def spend_failed_folds(self) -> bool:
        """Test the best model on what is held back. If it fails, let the search see why, and return True."""
        if not self.files:
            return False
        if not (left := self._best.folds[self.spent_folds :]):
            return False
        # A small fold misses a bound by chance where the whole would not, so alone it must miss it by far.
        is_ample = count_items(self._data.folds[self.spent_folds]) >= AMPLE_ITEMS
        if not left[0].passed and (is_ample or left[0].excess > CLEAR_EXCESS):
            failed = 1
        else:
            failed = 0 if (whole := _joined(left)) and whole.passed else len(left)
        self.spent_folds += failed
        for saved in self._saved:
            saved.verification.spent = _joined(saved.folds[: self.spent_folds])
        return bool(failed)

    def verify(self, proposal: Proposal) -> Verification:
        budget, start = self._budget, self._budget.now()
        budget.check()
        self.attempts += 1
        folder = self._scratch / str(self.attempts)
        with self._run.timeline.span("convert", "verify"):
            self._destination.prepare(folder)
            files = [path for pair in proposal.drafts.items() for path in self._save(*pair, folder)]
            size = sum(file.stat().st_size for file in files)
            searched, *folds = self._measure(folder)
        verification = Verification(proposal, size, searched, _joined(folds[: self.spent_folds]))
        budget.verification_seconds = max(budget.verification_seconds, budget.now() - start)
        self._run.console.debug(f"verified {size} bytes: {', '.join(map(str, verification.scores))}")
        self._saved.append(_Saved(verification, files, folds))
        if not verification.passed:
            shutil.rmtree(folder)
        return verification

    def adopt(self, files: Sequence[Path]) -> bool:
        """Take these files for the best model's, if they pass as it does and are hardly larger."""
        old, size = self._best, sum(file.stat().st_size for file in files)
        if size > old.verification.size * MAX_GROWTH:
            return False
        searched, *folds = self._measure(files[0].parent)
        new = Verification(old.verification.proposal, size, searched, _joined(folds[: self.spent_folds]))
        unseen = _joined(folds[self.spent_folds :])
        if is_adopted := new.passed and (unseen is None or unseen.passed):
            self._saved = [_Saved(new, list(files), folds)]
        return is_adopted

    @property
    def _best(self) -> _Saved:
        return min(self._saved, key=lambda saved: self._rank(saved.verification))

    def _rank(self, verification: Verification) -> tuple[bool, bool, float]:
        if not verification.passed:
            return True, True, verification.excess
        if self._is_wary and verification.is_lucky:
            return False, True, verification.searched.loss
        return False, False, verification.size + verification.proposal.toll

    def open(self, folder: Path, *, is_strict: bool) -> ReferenceModel:
        """Return the model that is saved in a folder, to be loaded as a user would load it."""
        return self._destination.open(folder, replace(self._run.engine, strict_float16=is_strict))

    def _save(self, file: GraphModel, draft: onnx.ModelProto, folder: Path) -> list[Path]:
        restore_metadata(draft, file.graph, file.path)
        path = folder / self._destination.names[file]
        saved = save_draft(draft, file.graph, path, is_apart=bool(file.data_files()))
        if fault := _checker_fault(path):
            if file not in self.inherited_faults and not self._is_refused(file):
                raise ModelError("onnx's checker refuses the converted model, but not the original", fault)
            self.inherited_faults[file] = fault
        return saved

    def _measure(self, folder: Path) -> list[Judge]:
        """Return the figures on the items of the search, and then on each fold."""
        sets = [self._data.searched, *self._data.folds]
        with (
            self.open(folder, is_strict=True) as saved,
            self._run.console.progress("verifying", sum(map(len, sets))) as advance,
        ):

            def predict(inputs: Mapping[str, Value]) -> Mapping[str, Value]:
                self._budget.check()
                advance()
                return saved.model.trial_outputs(inputs)

            saved.model.inference()
            self.ignores_device = saved.model.ignores_device
            judges = [
                self._rules.after(predict, examples, places_of(self._run, examples)) for examples in sets
            ]
            if isinstance(model := self._run.model, SteppedModel) and judges[0].passed:
                _add_decoding(model, saved.model, judges, sets)
            is_strict = any(file.graph.unrounded for file in graph_files(saved.model))
        if is_strict and judges[0].passed:  # Strictness keeps the engine from fusions that may fail.
            with self.open(folder, is_strict=False) as plain:
                plain.model.inference()
        return judges

    def _is_refused(self, file: GraphModel) -> bool:
        """Return whether the checker refuses the original, as it does some models that the engine runs."""
        original = file.graph.copy_proto()
        restore_metadata(original, file.graph, file.path)
        saved = save_draft(original, file.graph, self._scratch / "original.onnx", is_apart=True)
        fault = _checker_fault(saved[-1])
        for path in saved:
            path.unlink()
        return bool(fault)


def _checker_fault(path: Path) -> str:
    try:
        onnx.checker.check_model(path, full_check=True)
    except INFERENCE_ERRORS as error:
        return str(error).strip().partition("\n")[0]
    return ""


def _add_decoding(
    model: SteppedModel, saved: Model, judges: Sequence[Judge], sets: Sequence[Sequence[Example]]
) -> None:
    """Show the judges what trials do not: the steps that read the cache, and a recording's own transcript."""
    if pair := model.worse_steps(saved, sets[0][0].inputs):
        judges[0].add("decoded logits", *pair)
    for judge, examples in list(zip(judges, sets, strict=True))[1 if sets[1:] else 0 :]:
        for sides in (sides for example in examples for sides in model.transcripts(saved, example.inputs)):
            judge.tasks.add({}, *sides, None, judge.gates)


def _joined(judges: Sequence[Judge]) -> Judge | None:
    if len(judges) < 2:
        return next(iter(judges), None)
    whole = copy.copy(judges[0])
    whole.clear()
    for judge in judges:
        whole.merge(judge.state())
    return whole
