"""A scalar where an operator takes a vector of one element, and the reverse."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import onnx

from lar.graph.names import FreshNames
from lar.graph.protos import all_nodes, dims_of, names_in, opset_of
from lar.remedies.opsets.draft import NodeDraft
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair
from lar.remedies.tools.scopes import BodyScope, label, replace_all, scopes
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
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
RANKS_IN_A_RUN = {"Split": {1: 1}} | {f"Reduce{kind}": {1: 1} for kind in _REDUCTIONS}
"""The same for the inputs whose rank neither the checker nor the loading minds, but every run."""

Misfits = Iterator[tuple[int, int]]
"""The position of each input of one element that has the wrong rank, with the right one."""


class ScalarsAndVectors(Repair):
    name = "scalar-or-vector"
    cause = "A node is given a scalar where it takes a vector of one element, or the reverse."
    cure = "The value is reshaped."
    order = 42
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = _reshape(model.proto, _misfits)
        for node in (node for node in all_nodes(model.proto) if node.op_type == "ConstantOfShape"):
            for value in (each.t for each in node.attribute if each.HasField("t") and not each.t.dims):
                value.dims.append(1)
                changes.append(Change([label(node)]))
        return changes


class ScalarAxes(Repair):
    name = "scalar-axes"
    cause = "A node is given its axes or its lengths as a scalar, on which every run fails."
    cure = "The value is reshaped to a vector."
    order = 42
    settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        if not any(node.op_type in RANKS_IN_A_RUN and node.input[1:] for node in all_nodes(model.proto)):
            return []
        return _reshape(
            model.proto, lambda node, scope: _against(RANKS_IN_A_RUN.get(node.op_type, {}), node, scope)
        )


def _reshape(model: onnx.ModelProto, find: Callable[[onnx.NodeProto, BodyScope], Misfits]) -> list[Change]:
    changes: list[Change] = []
    fresh, opset = FreshNames(names_in(model)), opset_of(model.opset_import)
    for scope in scopes(model):
        written = []
        for node in scope.body.node:
            if node.domain or not (misfits := dict(find(node, scope))):
                written.append(node)
                continue
            draft = NodeDraft(node, opset, scope, fresh)
            for index, rank in misfits.items():
                draft.node.input[index] = draft.add("Reshape", node.input[index], draft.constant([1] * rank))
            written += draft.nodes
            changes.append(Change([label(node)]))
        if len(written) > len(scope.body.node):
            replace_all(scope.body.node, written)
    return changes


def _misfits(node: onnx.NodeProto, scope: BodyScope) -> Misfits:
    wanted = RANKS.get(node.op_type, {})
    if node.op_type == "Concat" and {0, 1} == set(map(scope.rank, node.input)):
        wanted = dict.fromkeys(range(len(node.input)), 1)
    return _against(wanted, node, scope)


def _against(wanted: Mapping[int, int], node: onnx.NodeProto, scope: BodyScope) -> Misfits:
    for index, rank in wanted.items():
        dims = dims_of(scope.types.get(node.input[index])) if index < len(node.input) else None
        if dims is not None and len(dims) != rank and all(size == 1 for size in dims):
            yield index, rank
