"""A scalar where an operator takes a vector of one element, and the reverse."""

from collections.abc import Iterator, Sequence

import onnx

from lar.graph.protos import dims_of, opset_of
from lar.remedies.opsets.draft import NodeDraft
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair
from lar.remedies.tools.scopes import BodyScope, FreshNames, label, replace_all, scopes
from lar.remedies.working_copy import WorkingCopy

RANKS = {
    "ConstantOfShape": {0: 1},
    "Expand": {1: 1},
    "Range": {0: 0, 1: 0, 2: 0},
    "Reshape": {1: 1},
    "Slice": {1: 1, 2: 1, 3: 1, 4: 1},
    "Squeeze": {1: 1},
    "Tile": {1: 1},
    "TopK": {1: 1},
}
"""The rank that each of these inputs must have."""


class ScalarsAndVectors(Repair):
    name = "scalar-or-vector"
    cause = "A node is given a scalar where it takes a vector of one element, or the reverse."
    cure = "The value is reshaped."
    order = 42
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes: list[Change] = []
        fresh, opset = FreshNames(model.proto), opset_of(model.proto.opset_import)
        for scope in scopes(model.proto):
            nodes = []
            for node in scope.body.node:
                if node.domain or not (misfits := dict(_misfits(node, scope))):
                    nodes.append(node)
                    continue
                draft = NodeDraft(node, opset, scope, fresh)
                for index, rank in misfits.items():
                    draft.node.input[index] = draft.add(
                        "Reshape", node.input[index], draft.constant([1] * rank)
                    )
                nodes += draft.nodes
                changes.append(Change([label(node)]))
            if len(nodes) > len(scope.body.node):
                replace_all(scope.body.node, nodes)
            for node in (node for node in scope.body.node if node.op_type == "ConstantOfShape"):
                for attribute in node.attribute:
                    if attribute.HasField("t") and not attribute.t.dims:
                        attribute.t.dims.append(1)
                        changes.append(Change([label(node)]))
        return changes


def _misfits(node: onnx.NodeProto, scope: BodyScope) -> Iterator[tuple[int, int]]:
    """Yield the position of each input of one element that has the wrong rank, with the right one."""
    wanted = RANKS.get(node.op_type, {})
    if node.op_type == "Concat" and {0, 1} == set(map(scope.rank, node.input)):
        wanted = dict.fromkeys(range(len(node.input)), 1)
    for index, rank in wanted.items():
        dims = dims_of(scope.types.get(node.input[index])) if index < len(node.input) else None
        if dims is not None and len(dims) != rank and all(size == 1 for size in dims):
            yield index, rank
