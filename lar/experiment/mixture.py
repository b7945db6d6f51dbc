"""One session in which each part can be switched to any of its replacements."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
import onnx
from onnx import helper

from lar.engine.versions import PREPACKS_IN_SUBGRAPHS
from lar.experiment.drafts import source_of
from lar.experiment.swaps import ModelPart, Replacement, Selection, Swap, rebuild
from lar.graph import Graph, Node
from lar.graph.inference import type_proto
from lar.judging.examples import predictor
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.models.stepped import Predict
from lar.tensors import Value


class Mixture:
    """Each swap is an If with its switch as an input, so a trial costs a run and no load.

    The engine fuses nothing across an If, so a model that is built from a selection may differ a little.
    """

    def __init__(
        self,
        model: Model,
        graphs: Mapping[GraphModel, Graph],
        parts: Sequence[ModelPart],
        opsets: Sequence[onnx.OperatorSetIdProto] = (),
    ) -> None:
        """`graphs` has that of each file. `opsets` has the domains that only the replacements use."""
        self._model = model
        self._files = {
            file: _MixedFile(graph, own, opsets)
            for file, graph in graphs.items()
            if (own := [part for part in parts if part.graph is graph])
        }

    def with_(self, selection: Selection) -> Predict:
        """Return the model in which these parts are replaced."""
        return predictor(self._model, {file: mixed.with_(selection) for file, mixed in self._files.items()})


class _MixedFile:
    def __init__(
        self, graph: Graph, parts: Sequence[ModelPart], opsets: Sequence[onnx.OperatorSetIdProto]
    ) -> None:
        names = (name for n in count() if (name := f"lar:{n}") not in graph.tensors)
        self._switches = {part: [next(names) for _ in part.swaps[0].replacements] for part in parts}
        switched: dict[Node, Replacement] = {
            swap.node: _switched(swap, switches, names)
            for part, switches in self._switches.items()
            for swap in part.swaps
        }
        model = rebuild(graph, switched, opsets)
        for switch in (switch for switches in self._switches.values() for switch in switches):
            model.graph.input.append(helper.make_tensor_value_info(switch, onnx.TensorProto.BOOL, []))
        self._outputs = [info.name for info in model.graph.output]
        engine = replace(graph.engine, config=graph.engine.config | {"session.force_spinning_stop": "1"})
        replacements = (each for part in parts for swap in part.swaps for each in swap.replacements)
        added = (node.op_type for replacement in replacements for node in replacement.nodes)
        if not PREPACKS_IN_SUBGRAPHS and "MatMulNBits" in {*added, *(node.op_type for node in graph.nodes)}:
            engine.config["session.disable_prepacking"] = "1"
        self._infer = engine.open(source_of(model, graph)).inference()

    def with_(self, selection: Selection) -> Predict:
        settings = {
            switch: np.array(selection.get(part) == number)
            for part, switches in self._switches.items()
            for number, switch in enumerate(switches)
        }

        def predict(inputs: Mapping[str, Value]) -> dict[str, Value]:
            return dict(zip(self._outputs, self._infer({**inputs, **settings}), strict=True))

        return predict


def _switched(swap: Swap, switches: Sequence[str], names: Iterator[str]) -> Replacement:
    """Return the Ifs that choose among a swap's replacements.

    Branches reuse the names of the graph round them, which `rebuild` then makes unique.
    """
    keys = [tensor.key for tensor in swap.outputs]
    results = [
        onnx.ValueInfoProto(name=t.key, type=type_proto(t.type) if t.type else None) for t in swap.outputs
    ]

    def branch(nodes: Sequence[onnx.NodeProto]) -> onnx.GraphProto:
        return onnx.GraphProto(name="branch", node=nodes, output=results)

    nodes = [swap.node.proto]
    for switch, replacement in reversed(list(zip(switches, swap.replacements, strict=True))):
        branches = {"then_branch": branch(replacement.nodes), "else_branch": branch(nodes)}
        nodes = [helper.make_node("If", [switch], keys, next(names), **branches)]  # type: ignore[arg-type]

    # The node stays for its other outputs, if anything needs them.
    rest = onnx.NodeProto()
    rest.CopyFrom(swap.node.proto)
    rest.output[:] = [next(names) if key in keys else key for key in rest.output]
    return Replacement([rest, *nodes], [weight for each in swap.replacements for weight in each.weights])
