"""The ranks and sizes that a node's own attributes and weights settle.

onnx's inference gives up at an input of unknown rank, so one such tensor would hide all shapes after it.
"""

from collections.abc import Mapping, Sequence

import onnx

from lar.graph.normalize import all_graphs

Sizes = Sequence[int | None]
MAX_RANK = 16


def note_evident_shapes(model: onnx.ModelProto) -> None:
    """Annotate the results of convolutions, Transposes and Reshapes, for inference to go on from."""
    for graph in all_graphs(model.graph):
        fed = {info.name for info in graph.input} if model.ir_version >= 4 else set()
        constants = {stored.name: stored for stored in graph.initializer if stored.name not in fed}
        makers = {name: node for node in graph.node for name in node.output if not node.domain}
        for name, node in makers.items():
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                constants[name] = node.attribute[0].t
        notes, outputs = {info.name: info for info in graph.value_info}, {info.name for info in graph.output}
        for name, node in makers.items():
            if name not in outputs and (sizes := _evident_sizes(node, constants, makers)):
                info = notes.get(name) or graph.value_info.add(name=name)
                for size in sizes:
                    info.type.tensor_type.shape.dim.add(dim_value=size)


def drop_untyped(model: onnx.ModelProto) -> None:
    """Remove the annotations for which inference has found no type."""
    for graph in all_graphs(model.graph):
        typed = [
            i for i in graph.value_info if i.type.tensor_type.elem_type or not i.type.HasField("tensor_type")
        ]
        if len(typed) < len(graph.value_info):
            del graph.value_info[:]
            graph.value_info.extend(typed)


def _evident_sizes(
    node: onnx.NodeProto, constants: Mapping[str, onnx.TensorProto], makers: Mapping[str, onnx.NodeProto]
) -> Sizes:
    if node.op_type == "Transpose":
        return [None for attribute in node.attribute for _ in attribute.ints]
    if len(node.input) < 2:
        return []
    if node.op_type == "Reshape":
        return _target_sizes(node.input[1], constants, makers)
    if node.op_type not in ("Conv", "ConvTranspose") or (weight := constants.get(node.input[1])) is None:
        return []
    if len(weight.dims) < 3:
        return []
    groups = next((attribute.i for attribute in node.attribute if attribute.name == "group"), 1)
    channels = weight.dims[0] if node.op_type == "Conv" else weight.dims[1] * groups
    return [None, channels, *[None] * (len(weight.dims) - 2)]


def _target_sizes(
    name: str, constants: Mapping[str, onnx.TensorProto], makers: Mapping[str, onnx.NodeProto]
) -> Sizes:
    concat = makers.get(name)
    sizes: list[int | None] = []
    for part in concat.input if concat and concat.op_type == "Concat" else [name]:
        stored = constants.get(part)
        if stored and stored.data_type == stored.INT64 and len(stored.dims) == 1 and not stored.external_data:
            sizes += [int(size) if size > 0 else None for size in onnx.numpy_helper.to_array(stored)]
        elif part in makers and makers[part].op_type == "Unsqueeze":  # Only a scalar becomes a vector so.
            sizes.append(None)
        else:
            return []
    return sizes if len(sizes) <= MAX_RANK else []
