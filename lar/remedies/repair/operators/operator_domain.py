"""Nodes that do not name the domain of their operator."""

from collections.abc import Sequence
from functools import lru_cache

from lar.engine.schemas import formals_of
from lar.graph.protos import all_nodes
from lar.remedies.opsets.fit import forms_of, newest_known
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair
from lar.remedies.tools.scopes import label
from lar.remedies.working_copy import WorkingCopy


class OperatorDomain(Repair):
    name = "operator-domain"
    cause = "A node does not name the domain of its operator as the engine and onnx expect."
    cure = "It now does."
    order = 11
    is_for_invalid = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        local = frozenset((function.domain, function.name) for function in model.proto.functions)
        for node in all_nodes(model.proto):
            if (domain := _domain_of(node.domain, node.op_type, local)) != node.domain:
                node.domain = domain
                changes.append(Change([label(node)], f"{node.op_type} is of {domain or 'the default one'}."))
        return changes


@lru_cache
def _domain_of(stated: str, op_type: str, local: frozenset[tuple[str, str]]) -> str:
    """Return the one domain that a node can mean. Another domain than the engine's may be a library's."""
    if (stated, op_type) in local:
        return stated
    stated = "" if stated == "ai.onnx" else stated
    known = ("", "ai.onnx.ml", "com.microsoft")
    having = [d for d in known if forms_of(d, op_type) or formals_of(d, op_type, newest_known(d) or 1)]
    if stated not in known or stated in having:
        return stated
    having += [domain for domain, name in local if name == op_type]
    return having[0] if len(having) == 1 else stated
