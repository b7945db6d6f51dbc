"""What the quantising kinds have in common, and --convert int8, which needs little more."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import onnx

from lar import EngineError, GraphModel
from lar.experiment.drafts import anchor, bytes_of
from lar.experiment.kernels import quantise_dynamic, saturates
from lar.experiment.ranges import ValueRange
from lar.experiment.swaps import ModelPart, Replacement, Selection, Swap, splice
from lar.graph import Graph, Node, Tensor
from lar.remedies.opsets import with_opset
from lar_plugins.transform.convert.kind import Conversion, ConversionKind, Proposal
from lar_plugins.transform.convert.prepare import FOLDING, prepared
from lar_plugins.transform.convert.quantise.integers import Int8Forms
from lar_plugins.transform.convert.quantise.single import Adopter, alone, obstacle
from lar_plugins.transform.convert.search import Search, SearchSpace
from lar_plugins.transform.convert.weights import KeptNode, select, stored_bytes, weights_of


class WeightSearch(ConversionKind):
    min_opset: ClassVar[int]
    precisions: ClassVar[Sequence[str]]
    """The precisions of a node's replacements, the smallest or the fastest first."""
    noise: ClassVar[Sequence[float]]
    """The loss to expect of each precision, as a share of the first's."""
    is_calibrated: ClassVar[bool] = False

    def __init__(self, job: Conversion) -> None:
        super().__init__(job)
        self.adopter = Adopter(job.store)
        self.spans: Mapping[Tensor, ValueRange] = {}
        self._search: Search | None = None

    @abstractmethod
    def replace(self, node: Node) -> Sequence[Replacement] | str:
        """Return a node's replacements, in the order of `precisions`, or why it has none."""

    @abstractmethod
    def settings(self) -> Mapping[str, Any]:
        """Return what the report says of the quantiser's settings."""

    def calibrate(self, nodes: Sequence[Node]) -> None:
        """Learn from the examples what `replace` needs to know of these nodes."""

    def work(self, node: Node) -> float:
        """Return the arithmetic that only the node's first replacement speeds up, in any one unit."""
        return 0

    def write(self, graph: Graph, selection: Selection) -> onnx.ModelProto:
        """Return the draft of one file."""
        return splice(graph, selection)

    @cached_property
    def graphs(self) -> Mapping[GraphModel, Graph]:
        store, graphs = self.job.store, self.job.graphs
        upgraded = {file: with_opset(graph, self.min_opset) for file, graph in graphs.items()}
        return {file: prepared(graph, FOLDING, store) for file, graph in upgraded.items()}

    def search(self) -> None:
        if self._search is None or self.is_calibrated:
            graphs = self.graphs.values()
            # The ranges also show which branches ran.
            if self.is_calibrated or any(node.bodies for graph in graphs for node in graph.main.nodes):
                self.spans = self.job.measure_spans(self.graphs)
            self.calibrate([n for g in graphs for n in g.nodes if weights_of(n) and not self._is_idle(n)])
            self._search = Search(self.job, self.space())
        self._search.run()

    def space(self) -> SearchSpace:
        """Return the models to choose among."""
        kept: list[KeptNode] = []
        parts = [part for graph in self.graphs.values() for part in self._find_parts(graph, kept)]
        if not parts:
            raise self.refusal("weight", kept)
        # To lose all of the speed is taken to be as bad as to double the size.
        work = {part: sum(self.work(swap.node) for swap in part.swaps) for part in parts}
        rate = sum(part.sizes[0] for part in parts) / (sum(work.values()) or 1)

        def build(selection: Selection) -> Proposal:
            drafts = {file: self.write(graph, selection) for file, graph in self.graphs.items()}
            for file, graph in self.graphs.items():
                anchor(drafts[file].graph, graph)
            converted = sum(len(part.swaps) for part, level in selection.items() if not level)
            return Proposal(drafts, kept, converted, self.settings())

        # However small a node is, its tensors must then change their type and their layout.
        least = sum(work.values()) / len(parts) / 4
        tolls = {part: rate * max(amount, least) for part, amount in work.items() if amount}
        return SearchSpace(self.graphs, parts, self.precisions, build, self.noise, tolls)

    def _is_idle(self, node: Node) -> bool:
        return bool(node.scope.owner) and not any(tensor in self.spans for tensor in node.outputs)

    def _find_parts(self, graph: Graph, kept: list[KeptNode]) -> list[ModelPart]:
        """Return the graph's parts, and add the nodes that are in none to `kept`."""
        results: dict[Node, Sequence[Replacement] | str] = {}
        nodes = [node for node in graph.nodes if weights_of(node)]
        with self.job.phase("quantising", len(nodes)) as advance:
            for node in nodes:
                results[node] = (
                    "it did not run on these inputs" if self._is_idle(node) else self.replace(node)
                )
                advance()
        refusals = {node: why for node, why in results.items() if isinstance(why, str)}
        found = {node: list(forms) for node, forms in results.items() if not isinstance(forms, str)}
        groups, refused = select(graph, refusals, self.job.run.flags["convert"])
        kept += refused
        parts = []
        for group in groups:
            count = max(len(found[node]) for node in group)
            swaps = [
                Swap(node, node.outputs, (found[node] + found[node][-1:] * count)[:count]) for node in group
            ]
            levels = zip(*(swap.replacements for swap in swaps), strict=True)
            sizes = [
                bytes_of({w.name: w for each in level for w in each.weights}.values()) for level in levels
            ]
            parts.append(ModelPart(swaps, [node.name for node in group], [*sizes, stored_bytes(group)]))
        return parts


class Int8Search(WeightSearch):
    """The kinds in which a node computes in int8, or else keeps int8 weights and computes in float32."""

    default_bounds: ClassVar = {"min_snr": 20}
    default_bounds_for_scores: ClassVar = {"max_kl": 0.02}
    usual_share = 0.4
    precisions = ("int8", "int8 weights")
    noise = (1, 0.15)

    def __init__(self, job: Conversion) -> None:
        super().__init__(job)
        self.reduce_range = saturates(job.run.engine)
        self.forms = Int8Forms(self.adopter)

    @abstractmethod
    def in_integers(self, node: Node) -> Sequence[Replacement]:
        """Return the node as it computes in int8, unless that would be no faster."""

    def replace(self, node: Node) -> Sequence[Replacement] | str:
        return obstacle(node) or [*self.in_integers(node), self.forms.in_float(node)]

    def settings(self) -> dict[str, Any]:
        return {"per_channel": True, "reduce_range": self.reduce_range}


class DynamicInt8(Int8Search):
    """--convert int8: weights in 8 bits, and activations quantised while the model runs.

    ConvInteger is slower than a Conv in float32 and less exact, so a convolution only stores int8.
    """

    when_slower = "Products as small as these gain less from int8 than it takes to quantise their inputs."
    min_opset = 11

    def in_integers(self, node: Node) -> Sequence[Replacement]:
        if not self.work(node):
            return []
        try:
            quantised = quantise_dynamic(alone(node), reduce_range=self.reduce_range)
        except EngineError:
            return []
        return self.adopter.adopt(node, quantised.graph)

    def work(self, node: Node) -> float:
        return stored_bytes([node]) if node.op_type in ("Attention", "Gemm", "LSTM", "MatMul") else 0
