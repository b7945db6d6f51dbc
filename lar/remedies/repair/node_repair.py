"""The form of a repair that redrafts one node at a time, in a model that may be too faulty for onnx-ir."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import ClassVar

import onnx

from lar.graph.names import FreshNames
from lar.graph.protos import all_nodes, names_in, opset_of
from lar.remedies.opsets.draft import Inconvertible, NodeDraft
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair
from lar.remedies.tools.scopes import label, replace_all, scopes
from lar.remedies.working_copy import WorkingCopy

Rule = Callable[[NodeDraft], str | None]
"""Changes a node that has its fault, and returns words for what the node had, such as `had no axis`."""


class NodeRepair(Repair):
    op_types: ClassVar[Collection[str]]

    @abstractmethod
    def mend(self, draft: NodeDraft) -> str | None:
        """The `Rule` for these operators."""

    def wants(self, node: onnx.NodeProto) -> bool:
        return node.op_type in self.op_types and not node.domain

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        return redraft(model.proto, self.mend, self.wants)


def redraft(model: onnx.ModelProto, rule: Rule, wants: Callable[[onnx.NodeProto], bool]) -> list[Change]:
    """Apply a rule to each node that it wants, in all graphs and functions."""
    changes: list[Change] = []
    if not any(map(wants, all_nodes(model))):
        return changes
    fresh, opset = FreshNames(names_in(model)), opset_of(model.opset_import)
    for scope in scopes(model):
        written, earlier = [], len(changes)
        for node in scope.body.node:
            nodes = [node]
            with suppress(Inconvertible):  # Too little is known of the node.
                if wants(node) and (fault := rule(draft := NodeDraft(node, opset, scope, fresh))):
                    nodes = draft.nodes
                    changes.append(Change([label(node)], f"{label(node)} {fault}."))
            written += nodes
        if changes[earlier:]:
            replace_all(scope.body.node, written)
    return changes
