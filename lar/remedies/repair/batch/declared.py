"""The batch in what a file declares of its inputs, outputs and other tensors."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx

from lar import text
from lar.experiment.drafts import numbered
from lar.graph.normalize import all_graphs
from lar.inputs import names
from lar.onnxfile.wiring import RECURRENT
from lar.remedies.remedy import Change
from lar.remedies.repair.batch.places import Place, Shape
from lar.remedies.repairing import Repair, Unrepairable
from lar.remedies.working_copy import WorkingCopy

Dims = list[int | str]
_KEEPING_AXES = ("Add", "Cast", "Div", "Identity", "Mul", "Neg", "Pad", "Slice", "Split", "Sub", "Tanh")


class FixedSize(NamedTuple):
    size: int
    axes: Mapping[str, int]
    """The batch's axis in each input that has one."""
    name: str
    """The name that it gets."""


class FixedBatch(Repair):
    name = "fixed-batch"
    cause = "The inputs declare a fixed batch size, and --free_batch asks for a free one."
    cure = "The inputs that hold items get a free dimension for them."
    order = 90
    only_declares = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        if not self.job.frees_batch or not (fixed := fixed_size(model.proto)):
            return []
        for info in (info for info in model.proto.graph.input if info.name in fixed.axes):
            info.type.tensor_type.shape.dim[fixed.axes[info.name]].dim_param = fixed.name
        return [Change(detail=f"{text.listing(list(fixed.axes))} had a batch of {fixed.size}")]


def input_dims(model: onnx.ModelProto) -> dict[str, Dims]:
    """Return the declared shape of each input that is a tensor with axes, and has no default."""
    stored = {weight.name for weight in model.graph.initializer}
    tensors = {info.name: info.type.tensor_type for info in model.graph.input if info.name not in stored}
    return {
        name: [dim.dim_value if dim.dim_value > 0 else dim.dim_param for dim in tensor.shape.dim]
        for name, tensor in tensors.items()
        if tensor.shape.dim
    }


def fixed_size(model: onnx.ModelProto) -> FixedSize | None:
    """Return the batch that the inputs declare, or None if it is free already."""
    shapes = input_dims(model)
    if not shapes:
        raise Unrepairable("no input declares an axis for a batch", "Leave out --free_batch.")
    taken = {dim for dims in shapes.values() for dim in dims}
    guesses = {name: _likely_axis(model, name, dims) for name, dims in shapes.items()}
    sizes = [dims[guesses[name]] for name, dims in shapes.items() if len(dims) > 1]
    if not sizes:
        raise Unrepairable(
            "no input has an axis for a batch, as none has more than one axis",
            "Export the model again, from an example with a leading axis for the items.",
        )
    if any(map(names.is_items, taken)) or (isinstance(sizes[0], str) and not names.is_series(sizes[0])):
        return None
    if isinstance(sizes[0], str):
        raise Unrepairable(
            f"no axis holds a batch, as {sizes[0]} runs along one item", "Leave out --free_batch."
        )
    outputs = [info.type.tensor_type.shape.dim for info in model.graph.output]
    votes = [*sizes, *(dims[0].dim_value for dims in outputs if len(dims) > 1)]
    size = max((size for size in sizes if isinstance(size, int)), key=votes.count)
    axes = {}
    for info in (info for info in model.graph.input if info.name in shapes):
        dims, is_float = shapes[info.name], info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        if dims == [1] and is_float and not names.is_length(info.name):
            continue  # A setting, such as a threshold.
        if dims[guesses[info.name]] == size:
            axes[info.name] = guesses[info.name]
        elif len(dims) in (3, 5) and dims[1] == size:  # A state for each layer.
            axes[info.name] = 1
    return FixedSize(size, axes, next(name for name in numbered("batch") if name not in taken))


def declare(model: onnx.ModelProto, found: Mapping[str, tuple[Shape, Place]], batch: int, name: str) -> int:
    """Free the batch's axis in each declared shape of these tensors, and return how many have changed."""
    changed = 0
    for graph in all_graphs(model.graph):
        for info in (*graph.input, *graph.value_info, *graph.output):
            tensor = info.type.tensor_type
            if info.type.HasField("sequence_type") and graph is not model.graph:
                info.type.sequence_type.elem_type.tensor_type.ClearField("shape")
            if (key := f"{graph.name}/{info.name}") not in found or not tensor.HasField("shape"):
                continue
            shape, place = found[key]
            if not tensor.shape.dim and len(shape) == 1:  # A scalar has become one for each item.
                tensor.shape.dim.add(dim_value=1)
            if len(tensor.shape.dim) != len(shape):
                continue
            if (dim := tensor.shape.dim[place.axis]).HasField("dim_value"):
                factor, changed = shape[place.axis] // batch, changed + 1
                dim.dim_param = name if factor == 1 else f"{factor}*{name}"
            elif dim.dim_param not in ("", name) and name not in dim.dim_param and shape[place.axis] > batch:
                dim.dim_param = f"{name}*{dim.dim_param}"
    return changed


def _likely_axis(model: onnx.ModelProto, name: str, dims: Dims) -> int:
    """Return 1 for an input with its steps or layers first, as PyTorch's sequence layers have, or else 0."""
    if len(dims) != 3 or not isinstance(dims[1], int):
        return 0
    readers, alike = [], {name}
    for node in (node for node in model.graph.node if not alike.isdisjoint(node.input)):
        readers.append(node)
        if node.op_type in _KEEPING_AXES:
            alike.update(node.output)
    for node in (node for node in readers if node.op_type in RECURRENT):
        return 0 if any(each.name == "layout" and each.i for each in node.attribute) else 1
    is_signal = any("Conv" in node.op_type for node in readers)
    is_first_a_batch = dims[0] == 1 or (isinstance(dims[0], str) and not names.is_series(dims[0]))
    return 1 if dims[1] == 1 and not (is_signal or is_first_a_batch) else 0
