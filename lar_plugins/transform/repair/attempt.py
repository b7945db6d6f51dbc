"""One attempt to repair a model: the remedies in two stages, and their proofs. It writes only drafts."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from lar import Run, text
from lar.experiment.drafts import WeightStore, weight_bytes
from lar.graph.checker import examine
from lar.models.onnx_file import OnnxFileModel
from lar.onnxfile import outline
from lar.onnxfile.diagnosis import open_onnx
from lar.remedies import WorkingCopy
from lar.remedies.catalogue import remedies_for
from lar.remedies.repairing import (
    MAX_RIVALS,
    Ambiguous,
    Proof,
    Repair,
    RepairJob,
    Rival,
    Unproved,
    Unrepairable,
)
from lar.remedies.tools.validity import load_error, objection
from lar.remedies.tools.weight_files import by_file, lacks_weights, read_leniently
from lar.tensors import Value
from lar.timing.time_limit import OutOfTime
from lar_plugins.transform.repair.inner_run import gather_inputs, with_inner_run
from lar_plugins.transform.repair.proof import Applied, Witnesses
from lar_plugins.transform.repair.sizes import held_lengths, sizes_in_place_of_one

MAX_ROUNDS = 3
"""One cure may bring out a fault that an earlier remedy knows."""
REPORT_IT = "lar knows no cure for that. Export the model again, or undo the last edit of its graph."


class Attempt:
    """The repair of one file of a run's model."""

    def __init__(
        self, run: Run, file: OnnxFileModel, draft: Path, frees_batch: bool, reference_seconds: float
    ) -> None:
        self.path, self.draft = file.path, draft
        self._run, self._reference_seconds = run, reference_seconds
        self.deadline = math.inf
        """The monotonic time after which no further remedy starts."""
        self.further_inputs: Sequence[Mapping[str, Value]] = ()
        """Input sets that the repaired model has to take, beside the run's first ones."""
        self.sizes: Mapping[str, int] = {}
        """Those of the generated inputs, for a model that does not run with its free dimensions at 1."""
        self.steps: list[Applied] = []
        self.refusals: list[Unrepairable] = []
        self.proofs: list[Proof] = []
        self.gaps: list[str] = []
        """What the proofs leave open."""
        self.files: list[Path] = []
        """The drafts, the model last. A sound model has none."""
        with open_onnx(self.path) as message:
            outline.check_functions(message)
            self._is_apart = bool(outline.read_locations(message))
        file.supplements = run.model.supplements
        proto = read_leniently(self.path, file._locate)
        store = WeightStore(draft.with_name(f"{draft.name}.weights"))
        self._model = WorkingCopy(proto, run.engine, store)
        self._job = RepairJob(self._model.copy(), self.path, frees_batch=frees_batch)

    @property
    def weight_bytes(self) -> int:
        return weight_bytes(self._model.proto)

    @property
    def has_rivals(self) -> bool:
        return bool(self._job.rivals)

    def make(self) -> None:
        """Repair and prove, or raise the first of the `refusals`."""
        try:
            self.make_it_load()
            if self.steps:
                self.files = self.save()
            with_inner_run(self._run, self.path, self.draft if self.steps else None, self._with_inputs)
        except Unrepairable as refusal:
            self.refusals = self.refusals or [refusal]
            raise

    def make_it_load(self) -> None:
        """Apply the remedies that need no inputs, after which the model must load and pass the check."""
        self.steps, self.refusals = self._first_stage(self._model, self._job)
        if self.refusals:
            raise self.refusals[0]
        for location in by_file(self._model.proto):
            self._run.protect(Path(location))

    def save(self) -> list[Path]:
        return self._model.save(self.draft, is_apart=self._is_apart)

    def _first_stage(self, model: WorkingCopy, job: RepairJob) -> tuple[list[Applied], list[Unrepairable]]:
        """Return the steps that were taken, and the faults that are left."""
        steps: list[Applied] = []
        is_valid = _is_valid(model)
        for _ in range(MAX_ROUNDS):
            done, refusals, mishap = len(steps), list[Unrepairable](), None
            for remedy in self._remedies(job, needs_inputs=False):
                if is_valid and remedy.is_for_invalid:
                    continue
                try:
                    if applied := self._apply(remedy, model):
                        if remedy.settles_meaning and any(isinstance(each, Ambiguous) for each in refusals):
                            return steps, refusals  # It may have made that choice, and hidden it.
                        steps += applied
                        is_valid = not refusals and _is_valid(model)
                except Unrepairable as refusal:
                    refusals.append(refusal)
                except (OutOfTime, MemoryError):
                    raise
                except Exception as error:  # The model may be invalid in a way that the remedy never met.
                    self._run.console.debug(f"{remedy.name} is left out: {type(error).__name__}: {error}")
                    mishap = mishap or error
            if len(steps) == done or (is_valid and not (refusals or mishap)):
                break
        if mishap and is_valid and not refusals:
            raise mishap
        return steps, refusals or ([] if is_valid else _left_over(model))

    def _remedies(self, job: RepairJob, *, needs_inputs: bool) -> list[Repair]:
        remedies = [each for each in remedies_for("repair", self._run.hook) if isinstance(each, Repair)]
        for remedy in remedies:
            remedy.job = job
        return [remedy for remedy in remedies if remedy.needs_inputs == needs_inputs]

    def _apply(self, remedy: Repair, model: WorkingCopy) -> list[Applied]:
        """Apply a remedy. One that fails halfway leaves the model as it was."""
        if time.monotonic() > self.deadline:
            raise OutOfTime
        edited = model.copy()
        if not (changes := remedy.apply(edited)):
            return []
        remedy.job.applied.add(remedy.name)
        before, model.proto = replace(model), edited.proto
        return [Applied(remedy, changes, before, edited)]

    def _with_inputs(self, inner: Run) -> None:
        model, job = self._model, self._job
        self.sizes = sizes_in_place_of_one(inner)
        job.run, model.input_sets = inner, [*self.further_inputs, *gather_inputs(inner, self.sizes)]
        loading, early = replace(model), list(self.steps)
        for remedy in self._remedies(job, needs_inputs=True):
            self.steps += self._apply(remedy, model)
        if "frozen-batch" in job.applied:  # That was why it failed.
            self.sizes = {}
        if late := self.steps[len(early) :]:
            if refusals := _left_over(model):
                raise refusals[0]
            # The first draft stays where it is, as the inner run reads it.
            self.draft = self.draft.parent / "final" / self.draft.name
            self.draft.parent.mkdir()
            self.files = self.save()
        if not (self.steps or self.sizes) and (held := held_lengths(inner)):
            self.sizes = held
            sizes = text.listing([f"{name}={size}" for name, size in held.items()])
            self.gaps.append(
                f"the model runs at {sizes}, and fails at other sizes that it declares. "
                "lar frees only a batch; --check_dims names the node that holds a size"
            )
        inner.model.release()

        saved = self._read_back() if self.steps else model
        witnesses = Witnesses(inner, self._reference_seconds)
        self.proofs = [self._check(saved), witnesses.runs(saved)]
        if late:
            late[-1] = late[-1]._replace(after=saved)
        else:
            loading = saved
        self._hear_rivals(witnesses, loading)
        self.proofs += witnesses.prove(early, loading)
        for step in late:
            self.proofs += witnesses.prove([step], step.after)
        self.gaps += witnesses.gaps

    def _read_back(self) -> WorkingCopy:
        proto = read_leniently(self.draft, self.draft.parent.resolve().joinpath)
        if changed := _ports(self._job.original.proto) - _ports(proto):
            name, _ = min(changed)
            raise Unproved(f"the repair would change the name or the type of {name}", REPORT_IT)
        return replace(self._model, proto=proto)

    def _check(self, saved: WorkingCopy) -> Proof:
        summary = "The file passes onnx's full check"
        own, graph = sorted(examine(saved.copy().proto).engine_operators), saved.proto.graph
        tensors = {port.name: port.type.tensor_type for port in (*graph.input, *graph.output)}
        rankless = [
            name for name, known in tensors.items() if known.elem_type and not known.HasField("shape")
        ]
        exceptions = [f"onnxruntime's own {text.listing(own)}"] if own else []
        exceptions += [f"the undeclared rank of {text.listing(rankless)}"] if rankless else []
        if exceptions:
            summary += f", but for {' and '.join(exceptions)}"
        return Proof("onnx-checker", f"{summary}.")

    def _hear_rivals(self, witnesses: Witnesses, chosen: WorkingCopy) -> None:
        """Refuse if another reading of a fault also works, and gives other numbers."""
        rivals: list[Rival] = self._job.rivals
        if len(rivals) > MAX_RIVALS:
            raise rivals[0].refusal
        for rival in rivals:
            other = replace(chosen, proto=rival.proto)
            _, refusals = self._first_stage(
                other, replace(self._job, applied={*self._job.applied}, rivals=[], run=None)
            )
            if any(isinstance(refusal, Ambiguous) for refusal in refusals):
                raise rival.refusal
            if not refusals and not witnesses.leaves_no_choice(chosen, other):
                raise rival.refusal
        if rivals:
            self.proofs.append(Proof("other-readings", "No other reading of the faults gives other numbers."))


def _is_valid(model: WorkingCopy) -> bool:
    return not (lacks_weights(model.proto) or objection(model) or load_error(model))


def _left_over(model: WorkingCopy) -> list[Unrepairable]:
    """Return the fault that keeps the model from loading or from passing the check, if there is one."""
    if lacks_weights(model.proto):
        return [Unrepairable("the model's weights are missing", "Name their file with --model_data_file.")]
    if error := load_error(model):
        is_custom = any("--c_opr_lib" in line for line in error.details)
        return [Unrepairable(error.message, *error.details, *([] if is_custom else [REPORT_IT]))]
    if lines := objection(model):
        return [Unrepairable("the model loads, but onnx's full check refuses it", *lines, REPORT_IT)]
    return []


def _ports(proto: onnx.ModelProto) -> set[tuple[str, int]]:
    """Return the name and the element type of each input and output that declares both."""
    stored = {weight.name for weight in proto.graph.initializer}
    ports = [*(port for port in proto.graph.input if port.name not in stored), *proto.graph.output]
    return {(port.name, port.type.tensor_type.elem_type) for port in ports if port.type.tensor_type.elem_type}
