"""Judging a proposal by its saved files, and keeping the best ones until they are written."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from lar import GraphModel, ModelError, ReferenceModel, Run
from lar.experiment.drafts import restore_metadata, save_draft
from lar.files import writing
from lar.judging import Judge
from lar.judging.examples import Example
from lar.tensors import Value
from lar_plugins.transform.convert.destination import Destination
from lar_plugins.transform.convert.kind import Proposal, TimeBudget, Verification

CHECKER_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


class Verifier:
    def __init__(
        self,
        run: Run,
        rules: Judge,
        examples: tuple[Sequence[Example], Sequence[Example]],
        destination: Destination,
        scratch: Path,
        budget: TimeBudget,
    ) -> None:
        """`examples` are those of the search, and those held back."""
        self._run, self._rules, self._examples = run, rules, examples
        self._destination, self._scratch, self._budget = destination, scratch, budget
        self.attempts = 0
        self.best: Verification | None = None
        """The smallest that has passed or, while none has, the nearest."""
        self.files: list[Path] = []
        """The files of `best` if it has passed, each model after its weights."""
        self.inherited_faults: dict[GraphModel, str] = {}
        """What onnx's checker says of each saved file whose original it refuses too."""
        self.ignores_device = False

    def verify(self, proposal: Proposal) -> Verification:
        budget, start = self._budget, self._budget.now()
        budget.check()
        self.attempts += 1
        folder, model = self._scratch / str(self.attempts), self._run.model
        with self._run.timeline.span("convert", "verify"):
            with writing(self._destination.folder):
                folder.mkdir()
                if model.is_stepped:
                    self._destination.lend_settings(folder)
            files = [path for pair in proposal.drafts.items() for path in self._save(*pair, folder)]
            size = sum(file.stat().st_size for file in files)
            verification = Verification(proposal, size, *self._measure(folder))
        budget.verification_seconds = max(budget.verification_seconds, budget.now() - start)
        self._run.console.debug(f"verified {size} bytes: {', '.join(map(str, verification.scores))}")
        if self.best is None or _rank(verification) < _rank(self.best):
            files, self.files, self.best = self.files, files if verification.passed else [], verification
        for stale in {folder, *(file.parent for file in files)} - {file.parent for file in self.files}:
            shutil.rmtree(stale)
        return verification

    def open(self, folder: Path, *, is_strict: bool) -> ReferenceModel:
        """Return the model that is saved in a folder, to be loaded as a user would load it."""
        run, names = self._run, self._destination.names
        main = next(name for file, name in reversed(names.items()) if file.path == run.model.path)
        return ReferenceModel(run, folder / main, replace(run.engine, strict_float16=is_strict))

    def _save(self, file: GraphModel, draft: onnx.ModelProto, folder: Path) -> list[Path]:
        restore_metadata(draft, file.graph, file.path)
        path = folder / self._destination.names[file]
        saved = save_draft(draft, file.graph, path, is_apart=bool(file.data_files()))
        if fault := _checker_fault(path):
            if file not in self.inherited_faults and not self._is_refused(file):
                raise ModelError("onnx's checker refuses the converted model, but not the original", fault)
            self.inherited_faults[file] = fault
        return saved

    def _measure(self, folder: Path) -> tuple[Judge, Judge | None]:
        searched, held_back = self._examples
        with (
            self.open(folder, is_strict=True) as saved,
            self._run.console.progress("verifying", len(searched) + len(held_back)) as advance,
        ):

            def predict(inputs: Mapping[str, Value]) -> Mapping[str, Value]:
                self._budget.check()
                advance()
                return saved.model.trial_outputs(inputs)

            saved.model.inference()
            self.ignores_device, after = saved.model.ignores_device, self._rules.after
            return after(predict, searched), after(predict, held_back) if held_back else None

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
    except CHECKER_ERRORS as error:
        return str(error).strip().partition("\n")[0]
    return ""


def _rank(verification: Verification) -> tuple[bool, float]:
    return not verification.passed, verification.size if verification.passed else verification.excess
