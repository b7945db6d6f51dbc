"""Nodes that a file has twice, as when two copies of a part were merged."""

from collections import Counter
from collections.abc import Sequence

from lar.onnxfile.facts import RANDOM_OPS
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair
from lar.remedies.scopes import bodies, given_names, label
from lar.remedies.working_copy import WorkingCopy


class RepeatedNodes(Repair):
    name = "repeated-nodes"
    cause = "A node is there twice, with the same inputs and outputs."
    cure = "The second one is removed."
    order = 15
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        for body in bodies(model.proto):
            makers = Counter([*{*given_names(body)}, *(name for node in body.node for name in node.output)])
            first: dict[tuple[str, ...], object] = {}
            repeats = []
            for index, node in enumerate(body.node):
                # With an input whose name clashes too, the same node may compute something else.
                if node.op_type in RANDOM_OPS or any(name and makers[name] > 1 for name in node.input):
                    continue
                work = node.domain, node.op_type, list(node.input), list(node.attribute)
                if (
                    first.setdefault(outputs := tuple(node.output), work) is not work
                    and first[outputs] == work
                ):
                    repeats.append(index)
                    makers.subtract(outputs)
                    changes.append(Change([label(node)]))
            for index in reversed(repeats):
                del body.node[index]
        return changes
