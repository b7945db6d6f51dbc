"""The order of the nodes."""

from collections.abc import Sequence

from lar import text
from lar.graph.normalize import in_order, names_needed
from lar.graph.protos import Body, bodies
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair, Unrepairable
from lar.remedies.tools.scopes import label, replace_all
from lar.remedies.working_copy import WorkingCopy


class UnsortedNodes(Repair):
    name = "unsorted-nodes"
    cause = "Some nodes come before the ones whose results they read."
    cure = "They are sorted."
    order = 24
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        for body in bodies(model.proto):
            if early := _too_early(body):
                replace_all(body.node, (node for _, node in in_order(body.node)))
                if circle := _too_early(body):
                    raise Unrepairable(
                        f"its nodes form a circle, through {text.listing(circle, 3)}",
                        "A node reads its own result. Undo the last edit of the graph, or export it again.",
                    )
                changes.append(Change(early))
        return changes


def _too_early(body: Body) -> list[str]:
    makers = {name: index for index, node in enumerate(body.node) for name in node.output if name}
    needs = ((index, node, names_needed(node)) for index, node in enumerate(body.node))
    return [
        label(node) for index, node, names in needs if any(makers.get(name, -1) >= index for name in names)
    ]
