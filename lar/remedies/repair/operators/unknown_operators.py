"""Operators that the engine does not have. Only PyTorch's fallback has a cure."""

from collections.abc import Sequence

from lar import text
from lar.graph.names import FreshNames
from lar.graph.protos import all_nodes, names_in, opset_of
from lar.remedies.opsets.draft import NodeDraft
from lar.remedies.opsets.fit import was_ever_standard
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair, Unrepairable
from lar.remedies.tools.scopes import label, replace_all, scopes
from lar.remedies.tools.validity import has_operator
from lar.remedies.working_copy import WorkingCopy


class AtenOperators(Repair):
    name = "aten-operators"
    cause = "The export has left operators of PyTorch's own, which the engine does not have."
    cure = "They are written in ONNX's operators."
    order = 38
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        if any(node.op_type == "ATen" for node in all_nodes(model.proto)):
            fresh, opset = FreshNames(names_in(model.proto)), opset_of(model.proto.opset_import)
            for scope in scopes(model.proto):
                drafts = [NodeDraft(node, opset, scope, fresh) for node in scope.body.node]
                for draft in drafts:
                    if draft.node.op_type == "ATen" and _spell_out(draft):
                        draft.node.domain = ""
                        changes.append(Change([label(draft.original)]))
                replace_all(scope.body.node, (node for draft in drafts for node in draft.nodes))
        return changes


class UnknownOperators(Repair):
    name = "unknown-operators"
    cause = "The model has an operator that the engine lacks."
    cure = "There is none: lar names each such operator, and the next step."
    order = 44
    is_for_invalid = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        examples = {(node.domain, node.op_type): node for node in reversed(all_nodes(model.proto))}
        unknown = [
            node for node in examples.values() if not (was_ever_standard(node) or has_operator(model, node))
        ]
        if not unknown:
            return []
        names = sorted(f"{node.domain}.{node.op_type}".lstrip(".") for node in unknown)
        advice = ["If it is a custom operator, give its library with --c_opr_lib."]
        if any(node.op_type == "ATen" or "pytorch" in node.domain for node in unknown):
            advice = [
                "PyTorch has left it to itself. Export again without the ATen fallback, in a newer opset."
            ]
        elif any(node.domain == "ai.onnx.contrib" for node in unknown):
            advice.append("That of ai.onnx.contrib comes with the package onnxruntime-extensions.")
        elif any(node.domain in ("", "com.microsoft") for node in unknown):
            advice.append("Otherwise it needs a newer onnxruntime, or another export.")
        raise Unrepairable(
            f"the engine has no operator {text.listing(names)}",
            f"The first node is {label(unknown[-1])}.",
            *advice,
        )


def _spell_out(draft: NodeDraft) -> bool:
    """Rewrite a node of PyTorch's fallback, if it is a layer normalisation. Return whether it was."""
    shape = draft.get("normalized_shape")
    if draft.get("operator") != b"layer_norm" or not shape or len(draft.node.input) != 3:
        return False

    def mean(name: str) -> str:
        axes = list(range(-len(shape), 0))
        if draft.target < 18:
            return draft.add("ReduceMean", name, axes=axes)
        return draft.add("ReduceMean", name, draft.constant(axes))

    x, scale, bias = draft.node.input
    centred = draft.add("Sub", x, mean(x))
    variance = draft.add(
        "Add", mean(draft.add("Mul", centred, centred)), draft.like_input(draft.get("eps", 1e-5))
    )
    draft.become("Add", draft.add("Mul", draft.add("Div", centred, draft.add("Sqrt", variance)), scale), bias)
    return True
