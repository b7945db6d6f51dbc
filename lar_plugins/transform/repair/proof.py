"""Holding a repaired model to whatever can run the original.

The engine's reading of a file is the one that counts. The reference evaluator has faults of its own and takes
broken files in its own way, so it can bear a repair out more easily than it can refute one.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lar import EngineError, Inference, Run, UsageError, text
from lar.engine.settings import on_cpu
from lar.judging import Evidence
from lar.judging.blanks import find_blanks, spell_blanks
from lar.remedies import Change, WorkingCopy
from lar.remedies.repairing import Proof, Repair, Unproved, Unrepairable
from lar.tensors import Discrepancy, Tolerance, Value
from lar.tensors.rounding import coarsest
from lar_plugins.transform.repair.reference import Evaluator

Values = Mapping[str, Value]

ENGINE, EVALUATOR = "unoptimised-engine", "reference-evaluator"
_WITNESSES = {ENGINE: "the unoptimised engine", EVALUATOR: "onnx's reference evaluator"}
GIVE_DATA = "If the inputs do not suit the model, give real ones with --input or --feed."


class Applied(NamedTuple):
    """A remedy that has changed the model."""

    remedy: Repair
    changes: Sequence[Change]
    before: WorkingCopy
    after: WorkingCopy


class Runs(NamedTuple):
    """The input sets that a model has taken, and its outputs for each."""

    inputs: list[Values]
    outputs: list[Values]


class Witnesses:
    def __init__(self, run: Run, reference_seconds: float) -> None:
        self._run, self._evaluator = run, Evaluator(reference_seconds)
        self._known: dict[int, tuple[WorkingCopy, Runs]] = {}
        self.gaps: list[str] = []

    def runs(self, model: WorkingCopy) -> Proof:
        """Refuse a model that does not run on its inputs with the user's settings."""
        infer = model.engine.open(model.source(), purpose="checking").inference()
        for inputs in model.input_sets:
            try:
                infer(inputs)
            except EngineError as error:
                if model.engine.is_cancelled:
                    raise
                raise Unrepairable(
                    "the model loads, but fails while running", *error.details, GIVE_DATA
                ) from None
        return Proof("engine", f"It loads, and runs on {self._spell_sets(len(model.input_sets))}.")

    def prove(self, steps: Sequence[Applied], result: WorkingCopy) -> Iterator[Proof]:
        """Yield the proofs that these steps, which have led to the result, kept the model's numbers."""
        unproved: list[Applied] = []
        for step in (step for step in steps if not step.remedy.only_declares):
            before, after = (
                replace(each, input_sets=result.input_sets) for each in (step.before, step.after)
            )
            if own := step.remedy.prove(before, after):
                yield own
            if not own or not step.remedy.needs_inputs:
                unproved.append(step)
        if unproved and (proof := self._compare(unproved, result)):
            yield proof

    def leaves_no_choice(self, chosen: WorkingCopy, other: WorkingCopy) -> bool:
        """Return whether another reading fails to run, or gives the same on values that could differ."""
        own = self._results(chosen)
        larger = self._on_engine(chosen, [*_with_larger_integers(own.inputs[:1])])
        own = Runs(own.inputs + larger.inputs, own.outputs + larger.outputs)
        theirs = self._on_engine(other, own.inputs)
        if not theirs.inputs:
            return bool(own.inputs)
        actual = _outputs_for(theirs.inputs, own)
        return not self._difference(theirs.outputs, actual) and not self._blanks(actual)

    def _compare(self, steps: Sequence[Applied], result: WorkingCopy) -> Proof | None:
        """Compare the result with the earliest form of the model that anything can run."""
        own, is_misread = self._results(result), False
        for index, step in enumerate(steps if own.inputs else ()):
            earlier = [each.remedy for each in steps[:index]]
            subject = f"the original after {_names(earlier)}" if earlier else "the original"
            witness, theirs = ENGINE, self._on_engine(step.before, own.inputs)
            if not theirs.inputs:
                outputs: list[Values] = [*self._evaluator.outputs(step.before, own.inputs)]
                witness, theirs = EVALUATOR, Runs(own.inputs[: len(outputs)], outputs)
            if not theirs.inputs:
                continue
            actual = _outputs_for(theirs.inputs, own)
            agreement = f"it gives what {_WITNESSES[witness]} gives for {subject}"
            if difference := self._difference(theirs.outputs, actual):
                if witness == EVALUATOR and self._evaluates_alike(theirs, result):
                    agreement = f"{_WITNESSES[witness]} gives the same numbers for it and for {subject}"
                elif witness == EVALUATOR and any(each.remedy.settles_meaning for each in steps[index:]):
                    is_misread = True
                    continue
                else:
                    raise Unproved(
                        f"the repaired model does not give what {_WITNESSES[witness]} gives for {subject}",
                        difference,
                        "Export the model again. If the difference is harmless, --rtol and --atol allow it.",
                    )
            if blanks := self._blanks(actual):
                self.gaps.append(f"{blanks}, so comparing the repair could not have shown a fault")
                return None
            if unseen := [remedy for remedy in earlier if not remedy.is_formal]:
                self.gaps.append(
                    f"nothing could run the model before {_names(unseen)}, so that was not compared"
                )
            return Proof(witness, f"On {self._spell_sets(len(actual))}, {agreement}.")
        limit = " within the limits of time and memory" if self._evaluator.has_hit_a_limit else ""
        reason = f"nothing could run the original{limit}"
        if is_misread:
            reason = "only the reference evaluator runs the original, and reads its faults in its own way"
        self.gaps.append(f"{reason}, so the repair's numbers were not compared")
        return None

    def _evaluates_alike(self, theirs: Runs, result: WorkingCopy) -> bool:
        """Return whether the evaluator departs from the engine in the same way on the repaired model."""
        again = self._evaluator.outputs(result, theirs.inputs)
        return bool(again) and not self._difference(theirs.outputs[: len(again)], again)

    def _results(self, model: WorkingCopy) -> Runs:
        """Return a model's runs on the repair's inputs, and on further generated ones that it takes."""
        if id(model) not in self._known:
            runs = Runs([], [])
            # The optimisers may remove a node that has no kernel.
            if infer := _open(model) or _open(model, optimize=True):
                for inputs in model.input_sets:
                    _add_first(runs, model, infer, [inputs])
                for further in self._further_inputs(is_needed=not runs.inputs):
                    _add_first(runs, model, infer, further)
            self._known[id(model)] = model, runs
        return self._known[id(model)][1]

    def _further_inputs(self, *, is_needed: bool) -> Iterator[Iterator[Values]]:
        """Yield the candidates for each further set, the best first."""
        if not (maker := self._run.inputs.maker):
            return
        variants = [variant for variant in maker.variants() if not variant.is_for_tracing]
        for variant in variants:
            yield (candidate.inputs for candidate in variant.candidates)
        if is_needed:  # The batch is still frozen at this stage.
            yield self._at({dim.name: 1 if dim.is_batch else dim.size for dim in maker.dims})
        elif not variants and any(dim.size == 1 for dim in maker.dims):
            yield self._at(maker.apart())  # Sizes of 1 hide which axis an operator takes.

    def _at(self, sizes: Mapping[str, int]) -> Iterator[Values]:
        assert self._run.inputs.maker
        try:
            yield self._run.inputs.maker.at(sizes)
        except UsageError:
            return

    def _on_engine(self, model: WorkingCopy, input_sets: Sequence[Values]) -> Runs:
        runs = Runs([], [])
        if infer := _open(model):
            for inputs in input_sets:
                _add_first(runs, model, infer, [inputs])
        return runs

    def _difference(self, expected: Sequence[Values], actual: Sequence[Values]) -> str:
        """Return words for the first output that differs by more than rounding, or nothing."""
        for wanted, got in zip(expected, actual, strict=True):
            for name in got:
                found = Discrepancy(self._tolerance).add(wanted.get(name), got[name])
                if not (found.passed or (name in self._random_outputs and not found.mismatch)):
                    return f"The output {name}: {found.rows('instead of')[0][1]}."
        return ""

    def _blanks(self, outputs: Sequence[Values]) -> str:
        """Return words for outputs that could not have shown a fault, if there are no others."""
        evidence = Evidence()
        for values in outputs:
            evidence.add_all(
                {name: value for name, value in values.items() if name not in self._random_outputs}
            )
        if not evidence.spreads:
            return "the outputs are random"
        blanks, has_evidence = find_blanks(self._run, evidence)
        return "" if has_evidence else spell_blanks(blanks)

    @cached_property
    def _tolerance(self) -> Tolerance:
        types = (tensor.dtype.name for tensor in self._run.graph_model.graph.tensors.values() if tensor.dtype)
        return replace(self._run.tolerance, rounding=coarsest(types).limit)

    @cached_property
    def _random_outputs(self) -> set[str]:
        """The outputs of which only the shapes can be compared."""
        model, inputs = self._run.graph_model, self._run.inputs.sets[0]
        if not model.graph.is_random:
            return set()
        first, *others = (model.outputs_for(inputs) for _ in range(4))
        pairs = ((name, first[name], other[name]) for other in others for name in first)
        return {name for name, one, other in pairs if not Discrepancy(self._tolerance).add(one, other).passed}

    def _spell_sets(self, count: int) -> str:
        return text.count(count, "input set" if self._run.inputs.origins else "generated input set")


def _names(remedies: Iterable[Repair]) -> str:
    return text.listing(list(dict.fromkeys(remedy.name for remedy in remedies)))


def _with_larger_integers(input_sets: Sequence[Values]) -> Iterator[Values]:
    """Yield the sets that have integers, with others than 0 and 1, on which most arithmetic agrees."""
    for inputs in input_sets:
        larger = {
            name: np.resize(np.array([7, 3, 5, 2], value.dtype), value.shape)
            for name, value in inputs.items()
            if isinstance(value, np.ndarray) and value.dtype.kind in "iu"
        }
        if larger:
            yield {**inputs, **larger}


def _open(model: WorkingCopy, *, optimize: bool = False) -> Inference | None:
    try:
        return on_cpu(model.engine).open(model.source(), optimize=optimize, purpose="stepping").inference()
    except EngineError:
        return None


def _add_first(runs: Runs, model: WorkingCopy, infer: Inference, candidates: Iterable[Values]) -> None:
    """Add the run on the first of these input sets that the model takes."""
    names = [port.name for port in model.proto.graph.output]
    for inputs in candidates:
        try:
            runs.outputs.append(dict(zip(names, infer(inputs), strict=True)))
        except EngineError:
            if model.engine.is_cancelled:
                raise
        else:
            runs.inputs.append(inputs)
            return


def _outputs_for(input_sets: Sequence[Values], runs: Runs) -> list[Values]:
    by_inputs = {id(inputs): outputs for inputs, outputs in zip(*runs, strict=True)}
    return [by_inputs[id(inputs)] for inputs in input_sets]
