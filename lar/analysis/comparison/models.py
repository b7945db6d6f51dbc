"""Comparing a model with a reference, over any number of input sets."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from typing import Protocol, runtime_checkable

from lar.analysis.comparison import blame
from lar.analysis.comparison.lockstep import Lockstep, Measure
from lar.analysis.comparison.matching import Side
from lar.analysis.reference import ReferenceModel
from lar.backends.mdl import GraphModel
from lar.console import Console
from lar.graph import Tensor
from lar.iteration import Iteration
from lar.tensors import Discrepancy, Tolerance, Value


@runtime_checkable
class TensorSource(Protocol):
    """A model without an ONNX graph that yields inner tensors all the same, under the ONNX model's names."""

    def tensor_names(self) -> Collection[str]: ...

    def named_tensors(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]: ...


class ModelComparison:
    """Compares every tensor that both sides have. With a closed box, those are the outputs."""

    def __init__(
        self,
        model: GraphModel,
        reference: ReferenceModel,
        tolerance: Tolerance,
        ignored: Container[Tensor] = (),
    ) -> None:
        """The reference has been loaded. Make this before the model is compiled, so that probes share."""
        self._model, self._reference, self._tolerance = model, reference, tolerance
        self.outputs = {name: port.name for name, port in reference.pair_outputs().items()}
        """The reference's name for each of the model's outputs that it has."""
        self.totals: dict[Tensor, Discrepancy] = {}
        self.on_measure: Callable[[Measure], None] = lambda _: None
        self.on_output: Callable[[Tensor, Value, Value], None] = lambda *_: None
        """It is given each output that a walk compares, with the reference's value and then the model's."""
        self.loses_fusions = False
        """Whether a side's tensors are from its graph as written, as the engine could not save its own."""
        self.inner: list[Tensor] = []
        """The tensors that are compared one by one, apart from the outputs of whole runs."""
        self.skipped: dict[Tensor, str] = {}
        self._lockstep: Lockstep | None = None

        if isinstance(reference.model, GraphModel):
            ours = Side(model)
            with reference.blamed():
                theirs = Side(reference.model)
            self._lockstep = Lockstep(ours, theirs, reference, self.outputs, ignored)
            self.loses_fusions = ours.is_as_written or theirs.is_as_written
            self.inner, self.skipped = [pair.subject for pair in self._lockstep.pairs], self._lockstep.skipped
        elif isinstance(reference.model, TensorSource):
            offered = set(reference.model.tensor_names())
            made = (t for node in model.graph.main.nodes for t in node.outputs if t.kind == "computed")
            self.inner = [tensor for tensor in made if tensor.key in offered and tensor not in ignored]
            self._walk = model.walk(self.inner)

    def compare(self, iteration: Iteration, console: Console, *, keep: bool) -> dict[Tensor, Measure]:
        """Walk both models on one input set, add it to the totals, and return each tensor's first failure.

        `keep` holds on to the sessions for another.
        """
        return self._gather(self._walked(iteration, console, keep))

    def _gather(self, measures: Iterable[Measure]) -> dict[Tensor, Measure]:
        failures: dict[Tensor, Measure] = {}
        seen: dict[Tensor, Discrepancy] = {}
        for measure in measures:
            seen.setdefault(measure.subject, Discrepancy(self._tolerance)).merge(measure.discrepancy)
            self.on_measure(measure)
            if not measure.discrepancy.passed:
                failures.setdefault(measure.subject, measure)
        if failures and self._lockstep:
            for tensor in blame.mistaken(self._model.graph, seen, self._lockstep.renamed):
                self.skipped[tensor] = "renamed by the engine, and not found for sure"
                del seen[tensor], failures[tensor]
        for tensor, discrepancy in seen.items():
            self.totals.setdefault(tensor, Discrepancy(self._tolerance)).merge(discrepancy)
        return failures

    def _walked(self, iteration: Iteration, console: Console, keep: bool) -> Iterator[Measure]:
        if self._lockstep:
            measures = self._lockstep.measures(iteration, self._tolerance, keep, self.on_output)
        else:
            measures = self._from_source(iteration, keep)
        with console.progress("comparing", len(self.inner)) as advance:
            for measure in measures:
                yield measure
                if not any(measure.trips):
                    advance()

    def _from_source(self, iteration: Iteration, keep: bool) -> Iterator[Measure]:
        source = self._reference.model
        if not (self.inner and isinstance(source, TensorSource)):
            return
        fed = self._reference.feed(iteration.inputs)
        with self._reference.blamed():
            theirs = source.named_tensors(fed)
        for tensor, trips, value in self._walk.fetch(iteration, keep=keep):
            yield Measure(tensor, trips, Discrepancy(self._tolerance).add(theirs[tensor.key], value))
