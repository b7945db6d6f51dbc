"""What the quantising kinds have in common, and --convert int8, which needs little more."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import onnx

from lar import EngineError
from lar.experiment.drafts import bytes_of, with_opset
from lar.experiment.kernels import quantise_dynamic, saturates
from lar.experiment.swaps import ModelPart, Replacement, Selection, Swap, splice
from lar.graph import Graph, Node
from lar_plugins.transform.convert.kind import Conversion, ConversionKind, KeptNode, Proposal
from lar_plugins.transform.convert.quantise.single import Adopter, alone, obstacle
from lar_plugins.transform.convert.quantise.weights import select, stored_bytes, weights_of
from lar_plugins.transform.convert.ranges import ValueRange
from lar_plugins.transform.convert.search import Search, SearchSpace


class WeightSearch(ConversionKind):
    min_opset: ClassVar[int]
    precisions: ClassVar[Sequence[str]] = ("int8",)
    """The precisions of a node's replacements, the smallest first."""
    noise: ClassVar[Sequence[float]] = (1,)
    """The loss to expect of each precision, as a share of the first's."""
    is_calibrated: ClassVar[bool] = False

    def __init__(self, job: Conversion) -> None:
        super().__init__(job)
        self.adopter = Adopter(job.store)

    @abstractmethod
    def replace(self, node: Node) -> Sequence[Replacement] | str:
        """Return a replacement in each precision for a node that has weights, or why there is none."""

    @abstractmethod
    def settings(self) -> Mapping[str, Any]:
        """Return what the report says of the quantiser's settings."""

    def write(self, graph: Graph, selection: Selection) -> onnx.ModelProto:
        """Return the draft of one file."""
        return splice(graph, selection)

    def search(self) -> None:
        job = self.job
        self._graphs = {file: with_opset(file.graph, self.min_opset) for file in job.files}
        self.spans = self._measure()
        self._kept: list[KeptNode] = []
        parts = [part for graph in self._graphs.values() for part in self._find_parts(graph)]
        if not parts:
            raise self.refusal("weight", self._kept)
        Search(job, SearchSpace(self._graphs, parts, self.precisions, self._build, self.noise)).run()

    def _measure(self) -> dict[Graph, dict[str, ValueRange]]:
        """Return the ranges by key. Those of a graph with branches also show which of them ran."""
        job, spans = self.job, {graph: dict[str, ValueRange]() for graph in self._graphs.values()}
        if self.is_calibrated or any(node.bodies for graph in spans for node in graph.main.nodes):
            upgraded = {file.graph: graph for file, graph in self._graphs.items()}
            for tensor, span in job.measure_spans().items():
                spans[upgraded[tensor.scope.graph]][tensor.key] = span
        return spans

    def _find_parts(self, graph: Graph) -> list[ModelPart]:
        results: dict[Node, Sequence[Replacement] | str] = {}
        nodes = [node for node in graph.nodes if weights_of(node)]
        with self.job.phase("quantising", len(nodes)) as advance:
            for node in nodes:
                is_idle = node.scope.owner and not any(t.key in self.spans[graph] for t in node.outputs)
                results[node] = "it did not run on these inputs" if is_idle else self.replace(node)
                advance()
        refusals = {node: why for node, why in results.items() if isinstance(why, str)}
        replacements = {node: found for node, found in results.items() if not isinstance(found, str)}
        groups, kept = select(graph, refusals, self.job.run.flags["convert"])
        self._kept += kept
        parts = []
        for group in groups:
            levels = zip(*(replacements[node] for node in group), strict=True)
            sizes = [
                bytes_of({w.name: w for each in level for w in each.weights}.values()) for level in levels
            ]
            swaps = [Swap(node, node.outputs, replacements[node]) for node in group]
            parts.append(ModelPart(swaps, [node.name for node in group], [*sizes, stored_bytes(group)]))
        return parts

    def _build(self, selection: Selection) -> Proposal:
        drafts = {file: self.write(graph, selection) for file, graph in self._graphs.items()}
        converted = sum(len(part.swaps) for part, level in selection.items() if not level)
        return Proposal(drafts, self._kept, converted, self.settings())


class Int8Search(WeightSearch):
    """The kinds that send each node through one of the engine's quantisers."""

    default_bounds: ClassVar = {"min_snr": 20}
    default_bounds_for_scores: ClassVar = {"max_kl": 0.02}

    def __init__(self, job: Conversion) -> None:
        super().__init__(job)
        self.reduce_range = saturates(job.run.engine)

    def settings(self) -> dict[str, Any]:
        return {"per_channel": True, "reduce_range": self.reduce_range}

    def through(
        self, node: Node, quantise: Callable[[onnx.ModelProto], onnx.ModelProto]
    ) -> Sequence[Replacement] | str:
        """Return the replacement that a quantiser makes of the node alone, or why there is none."""
        try:
            return obstacle(node) or self.adopter.adopt(node, quantise(alone(node)).graph)
        except EngineError as error:
            return f"the quantiser fails on it: {error.details[0]}"


class DynamicInt8(Int8Search):
    """--convert int8: weights in 8 bits, and activations quantised while the model runs."""

    when_slower = "Convolutions are usually faster with --convert int8_static."
    min_opset = 11

    def replace(self, node: Node) -> Sequence[Replacement] | str:
        is_signed = node.op_type != "Conv"  # ConvInteger takes only unsigned weights in some builds.
        reduce_range = self.reduce_range and is_signed
        return self.through(node, partial(quantise_dynamic, is_signed=is_signed, reduce_range=reduce_range))
