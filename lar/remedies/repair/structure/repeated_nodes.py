"""Nodes that a file has twice, as when two copies of a part were merged."""

from collections import Counter
from collections.abc import Iterator, Sequence

import onnx

from lar.graph.protos import Body, bodies, given_names
from lar.onnxfile.facts import RANDOM_OPS
from lar.remedies.remedy import Change
from lar.remedies.repair.structure.repeated_declarations import content_of
from lar.remedies.repairing import Repair
from lar.remedies.tools.scopes import label
from lar.remedies.working_copy import WorkingCopy


class RepeatedNodes(Repair):
    name = "repeated-nodes"
    cause = "A node duplicates another node, or a weight, under the same output name."
    cure = "It is removed."
    order = 15
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        for body in bodies(model.proto):
            for index in reversed(list(_repeats(body))):
                changes.append(Change([label(body.node[index])]))
                del body.node[index]
        return changes


def _repeats(body: Body) -> Iterator[int]:
    makers = Counter([*{*given_names(body)}, *(name for node in body.node for name in node.output)])
    weights = (
        {stored.name: stored for stored in body.initializer} if isinstance(body, onnx.GraphProto) else {}
    )
    first: dict[tuple[str, ...], onnx.NodeProto] = {}
    for index, node in enumerate(body.node):
        # With an input whose name clashes too, the same node may compute something else.
        if node.op_type in RANDOM_OPS or any(name and makers[name] > 1 for name in node.input):
            continue
        earlier = first.setdefault(tuple(node.output), node)
        if (earlier is not node and _work(earlier) == _work(node)) or _repeats_a_weight(node, weights):
            makers.subtract(node.output)
            yield index


def _work(node: onnx.NodeProto) -> object:
    return node.domain, node.op_type, list(node.input), list(node.attribute)


def _repeats_a_weight(node: onnx.NodeProto, weights: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type != "Constant" or not any(name in weights for name in node.output):
        return False
    return any(
        a.HasField("t") and content_of(a.t) == content_of(weights[node.output[0]]) for a in node.attribute
    )
