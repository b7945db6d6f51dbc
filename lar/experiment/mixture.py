"""Experiments in which each part of a model can be switched to any of its replacements."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import onnx

from lar.engine.versions import PREPACKS_IN_SUBGRAPHS
from lar.experiment.drafts import source_of
from lar.experiment.swaps import ModelPart, Replacement, Selection, Swap, rebuild
from lar.experiment.switches import Experiment
from lar.graph import Graph
from lar.graph.inference import type_proto
from lar.models.base import Model, Predict, StandIns
from lar.models.mdl import GraphModel


class Mixture:
    """An experiment for each file of a model.

    The engine fuses nothing across an If, so a model that is built from a selection may differ a little.
    """

    def __init__(
        self,
        model: Model,
        graphs: Mapping[GraphModel, Graph],
        parts: Sequence[ModelPart],
        opsets: Sequence[onnx.OperatorSetIdProto] = (),
    ) -> None:
        """Load an experiment on each file's graph. `opsets` has the domains that only replacements use."""
        self._model = model
        self._experiments = {
            file: _load(graph, own, opsets)
            for file, graph in graphs.items()
            if (own := [part for part in parts if part.graph is graph])
        }

    def with_(self, selection: Selection) -> Predict:
        """Return the model in which these parts are replaced."""
        on = list(selection.items())
        stand_ins: StandIns = {file: partial(each.run, on=on) for file, each in self._experiments.items()}
        return partial(self._model.trial_outputs, stand_ins=stand_ins)


def _load(graph: Graph, parts: Sequence[ModelPart], opsets: Sequence[onnx.OperatorSetIdProto]) -> Experiment:
    experiment = Experiment(graph)
    switched = {swap.node: _switched(experiment, part, swap) for part in parts for swap in part.swaps}
    engine = replace(graph.engine, config=graph.engine.config | {"session.force_spinning_stop": "1"})
    replacements = (each for part in parts for swap in part.swaps for each in swap.replacements)
    added = (node.op_type for replacement in replacements for node in replacement.nodes)
    if not PREPACKS_IN_SUBGRAPHS and "MatMulNBits" in {*added, *(node.op_type for node in graph.nodes)}:
        engine.config["session.disable_prepacking"] = "1"
    experiment.load(rebuild(graph, switched, opsets), lambda model: engine.open(source_of(model, graph)))
    return experiment


def _switched(experiment: Experiment, part: ModelPart, swap: Swap) -> Replacement:
    """Return the Ifs that choose among a swap's replacements.

    Branches reuse the names of the graph round them, which `rebuild` then makes unique.
    """
    keys = [tensor.key for tensor in swap.outputs]
    results = [
        onnx.ValueInfoProto(name=t.key, type=type_proto(t.type) if t.type else None) for t in swap.outputs
    ]
    branch, choice = partial(onnx.GraphProto, name="branch", output=results), swap.node.proto
    for number, replacement in reversed(list(enumerate(swap.replacements))):
        choice = experiment.switch(
            (part, number), keys, branch(node=replacement.nodes), branch(node=[choice])
        )

    # The node stays for its other outputs, if anything needs them.
    rest = onnx.NodeProto()
    rest.CopyFrom(swap.node.proto)
    rest.output[:] = [next(experiment.names) if key in keys else key for key in rest.output]
    return Replacement([rest, choice], [weight for each in swap.replacements for weight in each.weights])
