"""Functions of another opset than their model, which onnx's checker refuses and the engine misreads."""

from collections.abc import Sequence

from lar.engine.limits import newest_opset
from lar.graph.protos import bodies_within, opset_of
from lar.remedies.opsets import Inconvertible, converted
from lar.remedies.opsets.fit import form_of
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair, Unrepairable
from lar.remedies.working_copy import WorkingCopy


class FunctionOpsets(Repair):
    name = "function-opsets"
    cause = "A function is of another opset than the model."
    cure = "Both are now of one opset."
    order = 34
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        stated, odd = opset_of(model.proto.opset_import), {}
        for function in model.proto.functions:
            own = opset_of(function.opset_import)
            used = {node.op_type for body in bodies_within(function) for node in body.node if not node.domain}
            if own and any(_since(op_type, own) != _since(op_type, stated) for op_type in used):
                odd[function.name] = own
        if odd:
            try:
                model.proto = converted(
                    model.proto, max(stated, min(max(odd.values()), newest_opset("") or 0))
                )
            except Inconvertible as error:
                raise Unrepairable(
                    error.message, "Export the functions and the model with one opset."
                ) from error
        return [
            Change(detail=f"{name} was of {own}, and the model of {stated}.") for name, own in odd.items()
        ]


def _since(op_type: str, opset: int) -> int | None:
    form = form_of("", op_type, opset)
    return form.since if form else None
