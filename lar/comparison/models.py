"""Comparing a model with a reference, over any number of input sets."""

import math
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from lar.comparison.isolation import Isolation, NodeGroups
from lar.comparison.jitter import Jitter
from lar.comparison.lockstep import Lockstep, Measure, Observation, ValuePairs
from lar.comparison.masks import MaskTrials, Taker, without_mask
from lar.comparison.matching import Side, View
from lar.comparison.movement import is_chosen
from lar.comparison.ties import with_ties_in_order
from lar.console import Console
from lar.experiment.searches import nodes_since
from lar.graph import FetchedTensor, Graph, Node, Tensor
from lar.iteration import Iteration
from lar.models.mdl import GraphModel
from lar.models.sources import TensorSource
from lar.references.model import ReferenceModel
from lar.tensors import Discrepancy, Tolerance, Value


class ModelComparison:
    """Compares every tensor that both sides have. With a closed box, those are the outputs."""

    def __init__(
        self,
        model: GraphModel,
        reference: ReferenceModel,
        tolerance: Tolerance,
        ignored: Container[Tensor] = (),
        *,
        is_judged: bool = True,
    ) -> None:
        """Pair the tensors of the model with those of a loaded reference.

        Make this before the model is compiled, so that its probes share a session with others. Unless it
        `is_judged`, no experiment is spent on why a tensor differs.
        """
        # A step is held to its own precision, and not to that of the whole model.
        self._tolerance = Tolerance() if tolerance.is_default else tolerance
        self._model, self._reference, self._is_judged = model, reference, is_judged
        self.totals: dict[Tensor, Discrepancy] = {}
        self.onset: dict[Tensor, float] = {}
        """The noise in loops at the trip where a difference first shows. Later trips pass it all round."""
        self._first_trips: tuple[int, ...] | None = None
        self.loses_fusions = False
        """Whether a side's tensors are from its graph as written, as the engine could not save its own."""
        self.inner: list[Tensor] = []
        """The tensors that are compared one by one, apart from the outputs of whole runs."""
        self.skipped: dict[Tensor, str] = {}
        self.excused: set[Tensor] = set()
        """The masks that differ without effect, over all input sets. Totals and measures leave them out."""
        self.rounded: dict[Tensor, float] = {}
        """The noise of the tensors of the last input set that differed only as rounding has added up."""
        self.latest: dict[Tensor, Discrepancy] = {}
        """The discrepancies of the last input set alone, with nothing excused."""
        self.graphs: Sequence[Graph] = ()
        """The graphs that are walked."""
        self._ignored = ignored
        self._lockstep: Lockstep | None = None

        if isinstance(reference.model, GraphModel):
            ours = Side(model)
            with reference.blamed():
                theirs = Side(reference.model)
            outputs = {name: port.name for name, port in reference.pair_outputs().items()}
            self._lockstep = Lockstep(ours, theirs, reference, outputs, ignored)
            self.graphs = ours.graph, theirs.graph
            self.loses_fusions = ours.is_as_written or theirs.is_as_written
            self.inner, self.skipped = [pair.subject for pair in self._lockstep.pairs], self._lockstep.skipped
        elif isinstance(reference.model, TensorSource):
            offered = set(reference.model.tensor_names())
            made = (t for node in model.graph.main.nodes for t in node.outputs if t.kind == "computed")
            self.inner = [tensor for tensor in made if tensor.key in offered and tensor not in ignored]
            self._walk, self.graphs = model.walk(self.inner), [model.graph]

    def compare(
        self, iteration: Iteration, console: Console, *, keep: bool, outputs: ValuePairs | None = None
    ) -> dict[Tensor, Measure]:
        """Walk both models on one input set, add it to the totals, and return each tensor's first failure.

        `keep` holds on to the sessions for another. The outputs' values are put into `outputs`, if given.
        """
        failures: dict[Tensor, Measure] = {}
        sums: dict[Tensor, Discrepancy] = {}
        outputs = {} if outputs is None else outputs
        for measure in self._judge_masks(self._walked(iteration, console, keep, outputs), iteration):
            sums.setdefault(measure.subject, Discrepancy(self._tolerance)).merge(measure.discrepancy)
            self._note_onset(measure)
            if not measure.discrepancy.passed:
                failures.setdefault(measure.subject, measure)
        # A tolerance that was given stands.
        may_round = self._is_judged and self._tolerance.is_default
        self.latest = sums
        self.rounded = self.only_rounded(failures, iteration, outputs) if may_round else {}
        if (left := failures.keys() - self.rounded.keys()) and self._are_ties(left, outputs):
            self.rounded |= {tensor: sums[tensor].noise_ratio for tensor in left}
        for tensor, found in sums.items():
            counted = found.excused() if tensor in self.rounded else found
            self.totals.setdefault(tensor, Discrepancy(self._tolerance)).merge(counted)
        return {tensor: measure for tensor, measure in failures.items() if tensor not in self.rounded}

    def release(self) -> None:
        """Free the sessions that were kept."""
        if self._lockstep:
            self._lockstep.release()
        elif self.inner:
            self._walk.release()

    def kernels_of(self, subject: Tensor) -> tuple[list[Node], list[Node]]:
        """Return the model's kernels and the reference's that lead to a tensor from the compared ones."""
        pairs = {pair.subject: pair for pair in self._lockstep.pairs} if self._lockstep else {}
        if subject not in pairs:
            return [], []
        compared = {view.tensor for pair in pairs.values() for view in (pair.ours, pair.theirs)}
        ours, theirs = (
            nodes_since(view.tensor, lambda tensor: tensor in compared or tensor.is_fixed)[::-1]
            for view in (pairs[subject].ours, pairs[subject].theirs)
        )
        return ours, theirs

    def only_rounded(
        self, suspects: Collection[Tensor], iteration: Iteration, values: ValuePairs
    ) -> dict[Tensor, float]:
        """Return the noise of those suspects of the last input set that rounding explains."""
        if not suspects:
            return {}
        sums = self.latest
        noise = {tensor: found.noise_ratio for tensor, found in sums.items()}
        other = self._reference.model
        may_draw = (
            other.path == self._model.path
            and isinstance(other, GraphModel)
            and other.engine.device != self._model.engine.device
        )
        isolation = Isolation(self._taker(iteration), self._steps, self.excused, may_draw=may_draw)
        rounded = isolation.only_rounded({tensor: sums[tensor] for tensor in suspects}, noise)
        if (left := set(suspects) - rounded) <= isolation.slight_outputs:
            jitter = Jitter(self._model, self._tolerance)
            rounded.update(
                t for t in left if t.key in values and jitter.excuses(iteration.inputs, t.key, *values[t.key])
            )
        for name, pair in isolation.drawn.items():
            tensor = self._model.graph.tensors[name]
            values[name], sums[tensor] = pair, Discrepancy(self._tolerance).add(*pair)
        outputs = self._model.graph.main.outputs
        # Rounding is no excuse for an output of another shape, or with a NaN of its own.
        return {
            t: noise[t]
            for t in rounded
            if t not in outputs or (sums[t].max_abs < math.inf and not sums[t].mismatch)
        }

    def _are_ties(self, differing: Collection[Tensor], outputs: ValuePairs) -> bool:
        """Return whether these all come of a choice, and the outputs differ only in the order of ties."""
        if not (any(tensor.key in outputs for tensor in differing) and all(map(is_chosen, differing))):
            return False
        ordered = with_ties_in_order(self._model, outputs, self._tolerance)
        return all(Discrepancy(self._tolerance).add(*pair).passed for pair in ordered.values())

    @cached_property
    def _steps(self) -> NodeGroups:
        if not self._lockstep:
            return NodeGroups({tensor: [tensor] for tensor in self.inner})
        return NodeGroups(
            {p.subject: [p.subject, p.theirs.tensor.origin or p.theirs.tensor] for p in self._lockstep.pairs}
        )

    def _note_onset(self, measure: Measure) -> None:
        (tensor, trips, discrepancy, _), first = measure, self._first_trips
        if trips and (first is None or tensor not in self.onset or first[: len(trips)] == trips):
            self.onset[tensor] = discrepancy.noise_ratio
        if trips and first is None and not discrepancy.passed:
            self._first_trips = trips

    def _judge_masks(self, observations: Iterable[Observation], iteration: Iteration) -> Iterator[Measure]:
        """Yield each observation's measure.

        Those from the first mask on wait for the end of the walk, which shows the mask's effect.
        """
        waiting: list[Observation] = []
        for observation in observations:
            if waiting or observation.unmasked:
                waiting.append(observation)
            else:
                yield observation.measure
        subjects = list(dict.fromkeys(seen.measure.subject for seen in waiting if seen.unmasked))
        rests = (seen.unmasked or seen.measure.discrepancy for seen in waiting)
        # If all else agrees, the walk was the experiment. Otherwise something else may be the cause.
        is_settled = all(rest.passed for rest in rests) and not any(seen.needs_trial for seen in waiting)
        harmless = set(subjects) if is_settled else self._harmless_masks(subjects, iteration)
        self.excused |= harmless
        for measure, unmasked, _ in waiting:
            is_excused = measure.subject in harmless
            yield measure._replace(discrepancy=unmasked) if unmasked and is_excused else measure

    def _harmless_masks(self, subjects: Sequence[Tensor], iteration: Iteration) -> set[Tensor]:
        ignored = self._lockstep.passed_over if self._lockstep else self._ignored
        return MaskTrials(self._taker(iteration), self._tolerance, ignored).harmless(subjects)

    def _taker(self, iteration: Iteration) -> Taker:
        if self._lockstep:
            return self._lockstep.taker(iteration)
        theirs = self._source_tensors(iteration)

        def donor(wanted: Sequence[Tensor]) -> Iterator[FetchedTensor]:
            return (FetchedTensor(tensor, (), theirs[tensor.key]) for tensor in wanted)

        views = {subject: View(subject) for subject in self.inner}
        return Taker(self._model, self._model.graph, views, iteration, donor)

    def _walked(
        self, iteration: Iteration, console: Console, keep: bool, outputs: ValuePairs | None
    ) -> Iterator[Observation]:
        if self._lockstep:
            observations = self._lockstep.observe(iteration, self._tolerance, keep, outputs)
        else:
            observations = self._from_source(iteration, keep)
        with console.progress("comparing", len(self.inner)) as advance:
            for observation in observations:
                yield observation
                if not any(observation.measure.trips):
                    advance()

    def _from_source(self, iteration: Iteration, keep: bool) -> Iterator[Observation]:
        if not self.inner:
            return
        theirs, outputs = self._source_tensors(iteration), set(self._model.graph.main.outputs)
        for tensor, trips, value in self._walk.fetch(iteration, keep=keep):
            whole = Discrepancy(self._tolerance).add(theirs[tensor.key], value)
            unmasked = None if tensor in outputs else without_mask(theirs[tensor.key], value, whole)
            # A source need not offer the tensors in which a mask would show its effect.
            yield Observation(Measure(tensor, trips, whole), unmasked, needs_trial=unmasked is not None)

    def _source_tensors(self, iteration: Iteration) -> Mapping[str, Value]:
        source, fed = self._reference.model, self._reference.feed(iteration.inputs)
        assert isinstance(source, TensorSource)
        with self._reference.blamed():
            return source.named_tensors(fed)
