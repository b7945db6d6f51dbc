"""Sorting the places that a remedy has changed into a few groups, which may fare differently."""

import math
from collections import defaultdict

import numpy as np

from lar.graph.normalize import all_graphs
from lar.graph.protos import all_nodes
from lar.remedies.remedy import Remedy
from lar.remedies.search.versions import Version

MAX_GROUPS = 3


def groups_of_places(version: Version, remedy: Remedy) -> list[frozenset[str]]:
    """Return the names of each group's nodes, or nothing if there is only one.

    Places go together if their operators and the shapes of their weights are alike, as those of a
    model's layers are. If all are alike, they go by their order, with which the tensors' sizes change.
    """
    kinds = defaultdict[tuple[int, str], list[frozenset[str]]](list)
    for step in version.steps:
        if step.remedy is remedy and step.before:
            forms = _forms(step.before)
            for change in (change for change in step.changes if change.nodes):
                own = sorted(forms[name] for name in change.nodes if name in forms)
                kinds[max(own, default=(0, ""))[0], str(own)].append(frozenset(change.nodes))
    units = [frozenset[str]().union(*kinds[kind]) for kind in sorted(kinds)]
    if len(units) == 1:
        (units,) = kinds.values()
    if len(units) < 2:
        return []
    shares = np.array_split(np.arange(len(units)), min(MAX_GROUPS, len(units)))
    return [frozenset[str]().union(*(units[number] for number in share)) for share in shares]


def _forms(version: Version) -> dict[str, tuple[int, str]]:
    """Return for each node the size of its weights, and words that only its like have too."""
    forms = {}
    for file in version.files:
        graphs = list(all_graphs(file.proto.graph))
        shapes = {stored.name: list(stored.dims) for graph in graphs for stored in graph.initializer}
        nodes = all_nodes(file.proto)
        for node in nodes:
            if node.op_type == "Constant" and node.attribute:
                shapes[node.output[0]] = list(node.attribute[0].t.dims)
        for node in nodes:
            own = [shapes[name] for name in node.input if name in shapes]
            forms[node.name] = sum(map(math.prod, own)), f"{node.op_type} {own}"
    return forms
