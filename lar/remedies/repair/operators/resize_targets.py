"""A Resize that does not say in one way how large its result is."""

import copy
from collections.abc import Sequence

import onnx

from lar.graph.protos import all_nodes, dims_of, opset_of
from lar.remedies.remedy import Change
from lar.remedies.repairing import Ambiguous, Repair, Rival
from lar.remedies.tools.scopes import BodyScope, label, scopes
from lar.remedies.working_copy import WorkingCopy

WITH_SIZES = 11
"""From this opset on, Resize has the inputs X, roi, scales and sizes."""
SCALES, SIZES = 2, 3
_INTEGERS = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


class ScalesAndSizes(Repair):
    name = "scales-and-sizes"
    cause = "A Resize has both scales and sizes."
    cure = "It keeps the sizes, as both give the same."
    order = 44
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        found = [node for node, scope in _resizes(model.proto) if _has_both(node, scope)]
        if not found:
            return []
        rival, results = copy.deepcopy(model.proto), {node.output[0] for node in found}
        for node in all_nodes(rival):
            if node.op_type == "Resize" and node.output[0] in results:
                del node.input[SIZES:]
        fault = f"{label(found[0])} has both scales and sizes"
        readings = "the sizes are meant, and the scales have to be removed", "the reverse"
        self.job.rivals.append(Rival(rival, Ambiguous(fault, *readings)))
        for node in found:
            node.input[SCALES] = ""
        return [Change([label(node)]) for node in found]


class SizesAsScales(Repair):
    name = "sizes-as-scales"
    cause = "A Resize is given its sizes in the place of its scales."
    cure = "They are now in their own place."
    order = 44
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes, has_sizes = [], opset_of(model.proto.opset_import) >= WITH_SIZES
        for node, scope in _resizes(model.proto):
            position = SCALES if has_sizes and node.op_type == "Resize" else 1
            if not node.input[position:] or any(node.input[SIZES:]):
                continue
            given = node.input[position]
            if scope.element_type(given) not in _INTEGERS or not _are_sizes(node, given, scope):
                continue  # Scales that are stored as integers are a fault of types.
            if position != SCALES:
                raise Ambiguous(
                    f"{label(node)} takes only scales, and is given integers that look like sizes",
                    f"they are sizes, which need an export with opset {WITH_SIZES} or a newer one",
                    "they are scales, and have to be cast to float32",
                )
            node.input[SCALES:] = ["", given]
            changes.append(Change([label(node)]))
        return changes


def _resizes(model: onnx.ModelProto) -> list[tuple[onnx.NodeProto, BodyScope]]:
    if not any(map(_is_resize, all_nodes(model))):
        return []
    return [(node, scope) for scope in scopes(model) for node in scope.body.node if _is_resize(node)]


def _is_resize(node: onnx.NodeProto) -> bool:
    return node.op_type in ("Resize", "Upsample") and not node.domain


def _has_both(node: onnx.NodeProto, scope: BodyScope) -> bool:
    """Return whether both have elements. Many exporters give an empty tensor for the one that is not used."""
    shapes = [dims_of(scope.types.get(name)) for name in node.input[SCALES:]]
    return len(shapes) == 2 and all(dims and isinstance(dims[0], int) and dims[0] for dims in shapes)


def _are_sizes(node: onnx.NodeProto, given: str, scope: BodyScope) -> bool:
    """Tell sizes from scales by an axis that stays: it has its own size, or a scale of 1."""
    values, dims = scope.constant(given), dims_of(scope.types.get(node.input[0]))
    if values is not None and dims and values.shape == (len(dims),):
        pairs = list(zip(values.tolist(), dims, strict=True))
        has_own_size = any(value == size != 1 for value, size in pairs)
        has_unit_scale = any(value == 1 != size for value, size in pairs if isinstance(size, int))
        if has_own_size != has_unit_scale:
            return has_own_size
    raise Ambiguous(
        f"{label(node)} is given integers in the place of its scales",
        "they are its sizes, and belong in its fourth input",
        "they are scales, and have to be cast to float32",
    )
