"""Operators that the engine does not have."""

from collections.abc import Sequence

from lar import text
from lar.graph.protos import all_nodes
from lar.remedies.opsets.fit import was_ever_standard
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair, Unrepairable
from lar.remedies.tools.scopes import label
from lar.remedies.tools.validity import has_operator
from lar.remedies.working_copy import WorkingCopy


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
