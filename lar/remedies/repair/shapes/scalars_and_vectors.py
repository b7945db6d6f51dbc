"""A scalar where an operator takes a vector, the reverse, and a vector with further axes of size 1."""

from collections.abc import Mapping, Sequence

from lar import text
from lar.graph.protos import all_nodes
from lar.remedies.opsets.draft import NodeDraft
from lar.remedies.remedy import Change
from lar.remedies.repair.node_repair import NodeRepair
from lar.remedies.tools.scopes import label
from lar.remedies.working_copy import WorkingCopy

RANKS = {
    "Concat": {},
    "ConstantOfShape": {0: 1},
    "Expand": {1: 1},
    "Range": {0: 0, 1: 0, 2: 0},
    "TopK": {1: 1},
}
"""The rank that each of these inputs must have."""
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
VECTORS = {
    "BatchNormalization": (1, 2, 3, 4),
    "Conv": (2,),
    "ConvTranspose": (2,),
    "InstanceNormalization": (1, 2),
    "Slice": (1, 2, 3, 4),
    **dict.fromkeys(("Reshape", "Split", "Squeeze", "Tile"), (1,)),
    **{f"Reduce{kind}": (1,) for kind in _REDUCTIONS},
}
"""The inputs whose rank the checker and the loading may let pass, but no run does."""


class ScalarsAndVectors(NodeRepair):
    name = "scalar-or-vector"
    cause = "A node is given a scalar where it takes a vector of one element, or the reverse."
    cure = "The value is reshaped."
    order = 42
    is_for_invalid = settles_meaning = True
    op_types = RANKS

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = [*super().apply(model)]
        for node in (node for node in all_nodes(model.proto) if node.op_type == "ConstantOfShape"):
            for value in (each.t for each in node.attribute if each.HasField("t") and not each.t.dims):
                value.dims.append(1)
                changes.append(Change([label(node)]))
        return changes

    def mend(self, draft: NodeDraft) -> str | None:
        node = draft.node
        if node.op_type == "Concat" and {0, 1} == set(map(draft.scope.rank, node.input)):
            return _reshape(draft, dict.fromkeys(range(len(node.input)), 1))
        return _reshape(draft, RANKS[node.op_type])


class MisshapenVectors(NodeRepair):
    name = "misshapen-vector"
    cause = "A node is given its axes, lengths or channel weights in a rank on which every run fails."
    cure = "The value is reshaped to a vector."
    order = 42
    settles_meaning = True
    op_types = VECTORS

    def mend(self, draft: NodeDraft) -> str | None:
        if not draft.get("spatial", 1):  # Such a BatchNormalization has a weight for each place.
            return None
        return _reshape(draft, dict.fromkeys(VECTORS[draft.node.op_type], 1))


def _reshape(draft: NodeDraft, ranks: Mapping[int, int]) -> str | None:
    """Give inputs their rank, if that only adds or drops axes of size 1."""
    misfits = []
    for index, rank in ranks.items():
        dims = draft.dims(index)
        if dims is not None and len(dims) != rank and sum(size != 1 for size in dims) <= rank:
            misfits.append(name := draft.node.input[index])
            draft.node.input[index] = draft.add("Reshape", name, draft.constant([-1] * rank))
    return f"had {text.listing(misfits)} in another rank" if misfits else None
