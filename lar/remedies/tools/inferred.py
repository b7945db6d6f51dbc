"""The types and shapes that hold for every input. A file's annotations may hold for one size only."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import onnx

from lar.engine import Engine
from lar.graph.inference import infer_types
from lar.graph.normalize import all_graphs, subgraphs, weights
from lar.graph.protos import dims_of, infer_shapes
from lar.onnxfile.outline import PLACEHOLDER_NAMES
from lar.remedies.tools.ranks import drop_untyped, note_evident_shapes
from lar.tensors import Value

_NO_NAMES = PLACEHOLDER_NAMES | {"*", "unk", "unknown"}
"""Two dimensions that are both called so need not be equal."""
_LOOP_PASSES = 3
_MAX_RANK = 16


def with_inferred_shapes(
    written: onnx.ModelProto, engine: Engine, input_sets: Sequence[Mapping[str, Value]]
) -> onnx.ModelProto:
    """Return a copy whose annotations follow from the inputs alone."""
    bare = _without_annotations(written)
    _tell_dims_apart(bare.graph, input_sets)
    note_evident_shapes(bare)
    # Inference would take an input's default for its value.
    listed = {info.name for info in bare.graph.input} if bare.ir_version >= 4 else set()
    defaults = [stored for stored in written.graph.initializer if stored.name in listed]
    for index in reversed(range(len(bare.graph.initializer) if defaults else 0)):
        if bare.graph.initializer[index].name in listed:
            del bare.graph.initializer[index]
    model, passes = _inferred(bare), 1
    while _free_carried_dims(bare, model, frees_all=passes >= _LOOP_PASSES):
        model, passes = _inferred(bare), passes + 1
    drop_untyped(model)
    model.graph.initializer.extend(defaults)
    if any(node.domain for graph in all_graphs(model.graph) for node in graph.node):
        _add_engine_types(model, engine)
    return model


def _without_annotations(written: onnx.ModelProto) -> onnx.ModelProto:
    model = copy.deepcopy(written)
    for function in model.functions:
        del function.value_info[:]
    for graph in all_graphs(model.graph):
        given = {each.name for each in (*weights(graph), *graph.input)}  # type: ignore[attr-defined]
        computed = [info for info in graph.value_info if info.name not in given]
        del graph.value_info[:]
        graph.value_info.extend(computed)
        for info in (*graph.value_info, *graph.output):
            _clear_shape(info.type)
        for info in graph.input:
            if not info.type.HasField("tensor_type"):
                _clear_shape(info.type)
        for dim in (dim for info in graph.input for dim in info.type.tensor_type.shape.dim):
            if dim.dim_value < 0 or (dim.HasField("dim_param") and dim.dim_param in _NO_NAMES):
                dim.Clear()
        mapping = (node for node in graph.node if node.op_type in ("Scan", "SequenceMap"))
        for body in (each.g for node in mapping for each in subgraphs(node)):
            for dim in (dim for info in body.input for dim in info.type.tensor_type.shape.dim):
                dim.Clear()
    return model


def _clear_shape(kind: onnx.TypeProto) -> None:
    if kind.HasField("tensor_type"):
        kind.tensor_type.ClearField("shape")
    elif (container := kind.WhichOneof("value")) in ("optional_type", "sequence_type"):
        _clear_shape(getattr(kind, container).elem_type)


def _tell_dims_apart(graph: onnx.GraphProto, input_sets: Sequence[Mapping[str, Value]]) -> None:
    """Rename the free sizes whose common name is no promise, as the engine holds no input to it.

    Such a name stands for two axes of one input, as in [1, 3, "dynamic", "dynamic"], or has two sizes
    in one run.
    """
    dims = [
        (info.name, axis, dim)
        for info in graph.input
        for axis, dim in enumerate(info.type.tensor_type.shape.dim)
        if dim.dim_param
    ]
    uses = Counter((name, dim.dim_param) for name, _, dim in dims)
    doubtful = {label for (_, label), count in uses.items() if count > 1}
    for inputs in input_sets:
        sizes: dict[str, int] = {}
        for name, axis, dim in dims:
            shape = getattr(inputs.get(name), "shape", ())
            if axis < len(shape) and sizes.setdefault(dim.dim_param, shape[axis]) != shape[axis]:
                doubtful.add(dim.dim_param)
    for name, axis, dim in dims:
        if dim.dim_param in doubtful:
            dim.dim_param = f"{name}[{axis}]"


def _inferred(model: onnx.ModelProto) -> onnx.ModelProto:
    counts = [len(graph.initializer) for graph in all_graphs(model.graph)]
    _lend_integers(model.graph, {})
    inferred = infer_shapes(model)
    for each in (model, inferred):
        for graph, count in zip(all_graphs(each.graph), counts, strict=True):
            del graph.initializer[count:]
    return inferred


def _lend_integers(graph: onnx.GraphProto, outer: Mapping[str, onnx.TensorProto]) -> None:
    """Give each subgraph the axes and shapes that it reads from outside, as inference looks only inside."""
    if not outer and not any(subgraphs(node) for node in graph.node):
        return
    own = {each.name for each in (*graph.input, *graph.initializer)}  # type: ignore[attr-defined]
    own.update(name for node in graph.node for name in node.output)
    visible = {name: stored for name, stored in outer.items() if name not in own}
    read = dict.fromkeys(name for node in graph.node for name in node.input if name in visible)
    for stored in graph.initializer:
        is_short = len(stored.dims) <= 1 and sum(stored.dims) <= _MAX_RANK
        if is_short and stored.data_type == onnx.TensorProto.INT64 and not stored.external_data:
            visible[stored.name] = stored
    for info in graph.input:
        visible.pop(info.name, None)
    graph.initializer.extend(visible[name] for name in read)
    for node in graph.node:
        for body in subgraphs(node):
            _lend_integers(body.g, visible)


def _free_carried_dims(bare: onnx.ModelProto, inferred: onnx.ModelProto, *, frees_all: bool) -> bool:
    """Free each size that a Loop's body declares, unless its first value and each trip are known to have it.

    Return whether there was one.
    """
    if not (loops := list(zip(_loops(bare), _loops(inferred), strict=True))):
        return False
    shapes: dict[str, list[int | str | None]] = {}
    for graph in all_graphs(inferred.graph):
        shapes |= {info.name: _sizes(info) for info in (*graph.input, *graph.value_info, *graph.output)}
        shapes |= {stored.name: list(stored.dims) for stored in graph.initializer}
    has_freed = False
    for loop, known in loops:
        carried = subgraphs(loop)[0].g.input[2:]
        for info, first, result in zip(
            carried, loop.input[2:], subgraphs(known)[0].g.output[1:], strict=False
        ):
            sources = shapes.get(first, []), _sizes(result)
            for axis, size in enumerate(_sizes(info)):
                if size is not None and (
                    frees_all or any(each[axis : axis + 1] != [size] for each in sources)
                ):
                    info.type.tensor_type.shape.dim[axis].Clear()
                    has_freed = True
    return has_freed


def _loops(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    nodes = (node for graph in all_graphs(model.graph) for node in graph.node)
    return (node for node in nodes if node.op_type == "Loop" and subgraphs(node))


def _sizes(info: onnx.ValueInfoProto) -> list[int | str | None]:
    return dims_of(info.type) or []


def _add_engine_types(model: onnx.ModelProto, engine: Engine) -> None:
    """Add the types that follow another domain's operator, which onnx does not know."""
    types = infer_types(model, engine)
    for graph in all_graphs(model.graph):
        known = {info.name for info in (*graph.value_info, *graph.output)}
        for name in (name for node in graph.node for name in node.output if name not in known):
            if (port := types.get(name)) and port.dtype and not port.containers:
                graph.value_info.append(onnx.helper.make_tensor_value_info(name, port.dtype.code, None))
