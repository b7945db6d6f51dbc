"""Declared shapes that the nodes do not bear out."""

from collections.abc import Collection, Iterator, Sequence

import onnx

from lar import text
from lar.graph.normalize import subgraphs
from lar.graph.protos import all_nodes, dims_of, forget_shapes, graphs
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair
from lar.remedies.tools.scopes import negative_dims, replace_all, scopes
from lar.remedies.tools.validity import objection
from lar.remedies.working_copy import WorkingCopy

Dims = Sequence[int | str | None]


class StaleShapes(Repair):
    name = "stale-shapes"
    cause = "The file declares shapes for inner tensors that their nodes do not give."
    cure = "Those declarations are removed."
    order = 48
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes, main = [], model.proto.graph
        for scope in scopes(model.proto):
            if not isinstance(graph := scope.body, onnx.GraphProto):
                continue
            stale = set()
            ports = () if graph is main else (*graph.input, *graph.output)
            for info in (*graph.value_info, *ports):
                declared, found = dims_of(info.type), dims_of(scope.types.get(info.name))
                if _contradict(declared, found):
                    stale.add(info.name)
                    info.type.tensor_type.ClearField("shape")
                    changes.append(
                        Change(detail=f"{info.name} is {text.shape(found)}, not {text.shape(declared)}.")
                    )
            if empty := [
                info.name for info in graph.value_info if not (info.name and info.type.WhichOneof("value"))
            ]:
                changes.append(Change(detail=f"{text.listing(empty)} had no name or no type."))
            if stale.union(empty):
                replace_all(
                    graph.value_info, (i for i in graph.value_info if i.name not in stale.union(empty))
                )
        # Inference cannot see every such fault by itself, as after an operator of another domain.
        if (before := " ".join(objection(model))) and not _wrong_outputs(model.proto):
            bare = without_inner_shapes(model)
            after = " ".join(objection(bare))
            if not after or ("differ" in before and "differ" not in after):
                model.proto = bare.proto
                changes.append(Change(detail="Some contradict each other, so all are removed."))
        return changes


class StaleWeightInputs(Repair):
    name = "stale-weight-inputs"
    cause = "A weight is also an input, which is declared with another shape than the weight has."
    cure = "It is declared with the weight's shape."
    order = 33
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        graph = model.proto.graph
        shapes = {stored.name: list(stored.dims) for stored in graph.initializer}
        stale = [port for port in graph.input if _contradict(dims_of(port.type), shapes.get(port.name))]
        return [declare(port, shapes[port.name], model.proto) for port in stale]


class NegativeSizes(Repair):
    name = "negative-sizes"
    cause = "A free dimension is declared as -1, which shape inference takes for a size."
    cure = "It is declared without a size."
    order = 46
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        if not (negative_dims(model.proto) and (before := objection(model))):
            return []
        for dim in negative_dims(model.proto):
            dim.Clear()
        return [Change()] if objection(model) != before else []


class LoopCounters(Repair):
    name = "loop-counter-shapes"
    cause = "A Loop's body declares no shape for its count or its condition, without which it does not run."
    cure = "They are declared as scalars."
    order = 49
    is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        for port, code in _loop_counters(model.proto):
            if dims_of(port.type) is None:
                port.type.tensor_type.elem_type = port.type.tensor_type.elem_type or code
                changes.append(declare(port, [], model.proto))
        return changes


class WrongOutputs(Repair):
    name = "wrong-output-shapes"
    cause = "An output is declared with another shape than it has, or with no type."
    cure = "It is now declared as its nodes give it."
    order = 47
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        for port, found in _wrong_outputs(model.proto):
            if not _is_typed(port.type):
                port.type.CopyFrom(found)
                port.type.tensor_type.ClearField("shape")
            changes.append(declare(port, dims_of(found), model.proto))
        return changes


def declare(
    port: onnx.ValueInfoProto, found: Dims | None, model: onnx.ModelProto, wrong: Collection[int] = ()
) -> Change:
    """Give an output the dimensions that were found, on the `wrong` axes and where it has other sizes."""
    declared = dims_of(port.type)
    if found is not None:
        named = {dim for each in model.graph.input for dim in dims_of(each.type) or ()}
        dims = [dim if isinstance(dim, int) or dim in named else None for dim in found]
        for axis, old in enumerate(declared if declared and len(declared) == len(found) else ()):
            if axis not in wrong and not _contradict([old], [found[axis]]):
                dims[axis] = old
        port.type.tensor_type.shape.CopyFrom(onnx.helper.make_tensor_type_proto(1, dims).tensor_type.shape)
        port.type.tensor_type.shape.SetInParent()
    was = "had no shape" if declared is None else f"was declared {text.shape(declared)}"
    return Change(detail=f"{port.name} {was}, and is {text.shape(dims_of(port.type))}.")


def without_inner_shapes(model: WorkingCopy) -> WorkingCopy:
    bare = model.copy()
    for graph in graphs(bare.proto):
        inputs = (port for port in graph.input if dims_of(port.type) not in ([], [1]))  # As a Loop's count.
        ports = () if graph is bare.proto.graph else (*inputs, *graph.output)
        forget_shapes((*graph.value_info, *ports))
    return bare


def _loop_counters(model: onnx.ModelProto) -> Iterator[tuple[onnx.ValueInfoProto, int]]:
    """Yield the inputs of each Loop's body whose shapes the engine needs declared, with their types."""
    for node in (node for node in all_nodes(model) if node.op_type == "Loop" and not node.domain):
        codes = [onnx.TensorProto.INT64]
        if not any(node.input[1:2]):  # A condition that the Loop is given lends its own shape.
            codes.append(onnx.TensorProto.BOOL)
        for attribute in subgraphs(node):
            yield from zip(attribute.g.input, codes, strict=False)


def _wrong_outputs(model: onnx.ModelProto) -> list[tuple[onnx.ValueInfoProto, onnx.TypeProto]]:
    known = next(scope for scope in scopes(model) if scope.body is model.graph).types
    pairs = ((port, known[port.name]) for port in model.graph.output if port.name in known)
    return [(p, t) for p, t in pairs if not _is_typed(p.type) or _contradict(dims_of(p.type), dims_of(t))]


def _is_typed(declared: onnx.TypeProto) -> bool:
    return bool(declared.tensor_type.elem_type) or declared.WhichOneof("value") not in (None, "tensor_type")


def _contradict(declared: Dims | None, found: Dims | None) -> bool:
    if declared is None or found is None:
        return False
    sizes = zip(declared, found, strict=False)
    return len(declared) != len(found) or any(
        isinstance(a, int) and isinstance(b, int) and 0 <= a != b for a, b in sizes
    )
