"""The names of graphs and of nodes, which nothing refers to."""

from collections.abc import Sequence

from lar.graph.names import FreshNames
from lar.graph.protos import bodies, graphs, names_in
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair
from lar.remedies.working_copy import WorkingCopy


class UnnamedGraphs(Repair):
    name = "unnamed-graph"
    cause = "A graph has no name, which onnx's checker refuses."
    cure = "It has one now."
    order = 14
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        unnamed = [graph for graph in graphs(model.proto) if not graph.name]
        for number, graph in enumerate(unnamed, 1):
            graph.name = "main" if graph is model.proto.graph else f"subgraph_{number}"
        return [Change() for _ in unnamed]


class ClashingNodeNames(Repair):
    name = "clashing-node-names"
    cause = "Two nodes of one graph have the same name."
    cure = "The later one has a number added."
    order = 14
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes, fresh = [], FreshNames(names_in(model.proto))
        for body in bodies(model.proto):
            seen = set()
            for node in body.node:
                if node.name and node.name in seen:
                    node.name = fresh(node.name)
                    changes.append(Change([node.name]))
                seen.add(node.name)
        return changes
