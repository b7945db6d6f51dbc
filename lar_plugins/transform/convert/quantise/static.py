"""--convert int8_static: QuantizeLinear and DequantizeLinear round the nodes, with calibrated ranges."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import onnx

from lar.experiment.drafts import source_of
from lar.experiment.kernels import needs_symmetry
from lar.experiment.ranges import ValueRange
from lar.experiment.swaps import Replacement, Selection, rebuild
from lar.graph import Graph, Node, Tensor
from lar.onnxfile.wiring import REARRANGING
from lar.tensors import Value
from lar_plugins.transform.convert.kind import Conversion
from lar_plugins.transform.convert.quantise.base import Int8Search
from lar_plugins.transform.convert.quantise.calibration import METHODS, MIN_MAX, Histogram
from lar_plugins.transform.convert.quantise.integers import Grid
from lar_plugins.transform.convert.weights import stored_bytes, view_of, weights_of

CLAMPS = frozenset({"Clip", "Relu"})
GLUE = frozenset({"Add", "AveragePool", "Concat", "GlobalAveragePool", "MaxPool"})
"""These are quantised too between quantised nodes, or the data would go back to float32 for each."""
_MOVING_OPS = REARRANGING | {"Dropout", "Expand", "MaxPool", "Slice"}
MOST_HISTOGRAMS = 32
"""So many examples show how values are spread. The ends of the ranges come from all."""


class StaticInt8(Int8Search):
    """A trial rounds the input and the output of single nodes. A file rounds no tensor twice.

    The CPU has a kernel only for a Conv whose output is quantised too. A symmetric device places that itself.
    """

    when_slower = (
        "Depthwise convolutions and small layers gain little from int8. Transformers prefer --convert int8."
    )
    min_opset = 13
    is_calibrated = True

    def __init__(self, job: Conversion) -> None:
        super().__init__(job)
        self.is_symmetric = needs_symmetry(job.run.engine)
        self.reduce_range &= not self.is_symmetric
        self._method = MIN_MAX
        self._ranges: Mapping[Tensor, Mapping[str, ValueRange]] = {}
        self._work: dict[Node, float] = {}

    def calibrate(self, nodes: Sequence[Node]) -> None:
        job, able = self.job, [node for node in nodes if self._has_kernel(node)]
        ends = {node: (node.inputs[0], self._result(node)) for node in able}
        histograms = {
            tensor: Histogram(tensor, span, is_symmetric=self.is_symmetric)
            for pair in ends.values()
            for tensor in pair
            if tensor and (span := self.spans.get(tensor)) and math.isfinite(span.magnitude)
        }
        examples = [*job.spent[: MOST_HISTOGRAMS // 2], *job.examples][:MOST_HISTOGRAMS]
        job.observe(self.graphs, examples, histograms, lambda tensor, values: histograms[tensor].add(values))
        self._ranges = {tensor: histogram.ranges() for tensor, histogram in histograms.items()}
        self._work = {}
        for node, (source, result) in ends.items():
            if source in histograms and result in histograms:
                (view,) = weights_of(node).values()
                channels = view.shape[0 if node.op_type == "Conv" or node.attribute("transB") else -1]
                self._work[node] = stored_bytes([node]) / channels * histograms[result].elements
        if self._work and not job.spent:
            self._method = min(METHODS, key=self._loss_by)

    def work(self, node: Node) -> float:
        return self._work.get(node, 0)

    def in_integers(self, node: Node) -> Sequence[Replacement]:
        if node not in self._work:
            return []
        return [self._quantised(node, self._grid(self._result(node)) if self._rounds_result(node) else None)]

    def settings(self) -> dict[str, Any]:
        return {"calibration": self._method, "symmetric": self.is_symmetric, **super().settings()}

    def write(self, graph: Graph, selection: Selection) -> onnx.ModelProto:
        levels = {
            swap: level for part, level in selection.items() if part.graph is graph for swap in part.swaps
        }
        replacements = {swap.node: swap.replacements[level] for swap, level in levels.items()}
        chosen = {swap.node for swap, level in levels.items() if not level and swap.node in self._work}
        glue = set() if self.is_symmetric else self._glue(graph, chosen)
        grids: dict[Tensor, Grid] = {}
        for node in (node for node in graph.nodes if node in chosen or node in glue):
            result, grid = self._result(node), None
            if node in glue or self._rounds_result(node):
                # The engine pools the integers themselves if they mean the same on both sides.
                grid = grids[result] = (
                    grids[node.needs[0]] if node.op_type == "MaxPool" else self._grid(result)
                )
            is_clamped = result.producer is not node
            if node in chosen:
                replacements[node] = self._quantised(node, None if is_clamped else grid, grids)
            elif not is_clamped:
                replacements[node] = self.forms.with_rounded_output(node, grid)
            if grid and is_clamped and result.producer:
                replacements[result.producer] = self.forms.with_rounded_output(result.producer, grid)
        for node in graph.nodes:
            is_layer = node.op_type in ("Conv", "ConvTranspose", "Gemm") and node not in chosen
            if is_layer and node.inputs[0] in grids:
                replacements[node] = self.forms.shielded(
                    node, replacements.get(node) or Replacement([node.proto])
                )
        return rebuild(graph, replacements)

    def _loss_by(self, method: str) -> float:
        """Return the loss of the model in which all nodes are calibrated so."""
        self._method, job = method, self.job
        if not job.has_time(2 * len(METHODS)):
            return 0 if method == MIN_MAX else math.inf
        space = self.space()
        drafts = space.build(dict.fromkeys(space.parts, 0)).drafts

        def run(infer: Any, graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Value]:
            return dict(zip((info.name for info in graph.main.proto.output), infer(inputs), strict=True))

        stand_ins: Any = {
            file: partial(run, graph.engine.open(source_of(drafts[file], graph)).inference(), graph)
            for file, graph in self.graphs.items()
        }
        predict = partial(job.run.model.trial_outputs, stand_ins=stand_ins)
        return job.score(predict, job.sample).loss

    def _quantised(self, node: Node, output: Grid | None, rounded: Mapping[Tensor, Grid] = {}) -> Replacement:
        source = node.needs[0]
        grid, top = rounded.get(source) or self._grid(source), 64 if self.reduce_range else 127
        return self.forms.in_integers(node, grid, output, top, is_rounded=source in rounded)

    def _grid(self, tensor: Tensor) -> Grid:
        span = self._ranges[tensor][self._method] if tensor in self._ranges else self.spans[tensor]
        grid = Grid.over(span, is_symmetric=self.is_symmetric)
        # The engine computes a layer with its Clip in integers only if the rounding clips as much by itself.
        return grid.within(span) if tensor.producer and tensor.producer.op_type == "Clip" else grid

    def _has_kernel(self, node: Node) -> bool:
        """Return whether the device can compute the node in integers."""
        weight, *biases = map(view_of, filter(None, node.inputs[1:]))
        if not weight or view_of(node.inputs[0]):
            return False
        if self._rounds_result(node) and _enters_subgraph(self._result(node)):
            return False
        if node.op_type == "Gemm":
            columns = weight.shape[1 - node.attribute("transB", 0)]
            is_plain = (node.attribute("alpha", 1), node.attribute("beta", 1)) == (1, 1)
            return is_plain and all(bias and bias.shape == (columns,) for bias in biases)
        if node.op_type == "MatMul":
            return len(weight.shape) == 2
        return all(biases) and (
            node.op_type == "Conv" or (node.op_type == "ConvTranspose" and self.is_symmetric)
        )

    def _rounds_result(self, node: Node) -> bool:
        return node.op_type == "Conv" and not self.is_symmetric

    def _result(self, node: Node) -> Tensor:
        """Return the node's output or, as the engine fuses the two, that of a clamp which alone reads it."""
        own = node.outputs[0]
        (reader, *others) = own.consumers or [node]
        is_clamp = reader.op_type in CLAMPS and reader.scope is node.scope and reader.inputs[0] is own
        if others or not is_clamp or own in own.scope.outputs or node.op_type == "MaxPool":
            return own
        return reader.outputs[0]

    def _glue(self, graph: Graph, chosen: Collection[Node]) -> set[Node]:
        """Return the nodes without weights whose inputs are rounded, and whose output would be anyway."""
        found, rounded = list[Node](), set[Tensor]()
        for node in graph.nodes:
            if node in chosen and self._rounds_result(node):
                rounded.add(self._result(node))
            elif node.op_type in GLUE and len(node.outputs) == 1 and rounded.issuperset(node.inputs):
                span = self.spans.get(result := self._result(node))
                if (
                    span
                    and math.isfinite(span.magnitude)
                    and not (result in result.scope.outputs or _enters_subgraph(result))
                ):
                    found.append(node)
                    rounded.add(result)
        glue = set[Node]()
        for node in reversed(found):
            if any(reader in chosen or reader in glue for reader in self._result(node).consumers):
                glue.add(node)
        return glue


def _enters_subgraph(tensor: Tensor) -> bool:
    """Return whether a subgraph reads the tensor, perhaps rearranged.

    The engine moves a DequantizeLinear past such nodes, and aborts the process if it then meets a subgraph.
    """
    return any(
        node.scope is not tensor.scope
        or (node.op_type in _MOVING_OPS and any(map(_enters_subgraph, node.outputs)))
        for node in tensor.consumers
    )
