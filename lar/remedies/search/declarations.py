"""What a model says of itself, which must stay, and what it needs of a runtime."""

import onnx

from lar.graph.normalize import weights
from lar.graph.protos import all_nodes, opset_of
from lar.remedies.working_copy import WorkingCopy

_DESCRIPTION = ("producer_name", "producer_version", "domain", "model_version", "doc_string")


def broken_promise(before: WorkingCopy, after: onnx.ModelProto) -> str | None:
    """Return the words for a change of the inputs or the outputs. A weight that nobody feeds may be none."""
    old, new = before.proto.graph, after.graph
    fed = {name for inputs in before.input_sets for name in inputs}
    freed = {weight.name for weight in weights(old)} - fed - {info.name for info in new.input}
    sides = {
        "inputs": ([info for info in old.input if info.name not in freed], new.input),
        "outputs": (old.output, new.output),
    }
    for noun, (promised, found) in sides.items():
        if [info.name for info in promised] != [info.name for info in found]:
            return f"it changed the names of the model's {noun}"
        for one, other in zip(promised, found, strict=True):
            if one.type != other.type:
                return f"it changed the declared type or shape of {one.name}"
    return None


def restore_description(before: onnx.ModelProto, after: onnx.ModelProto) -> None:
    """Put back the producer and the metadata, which optimisers like to replace by their own."""
    for old, new, names in (
        (before, after, _DESCRIPTION),
        (before.graph, after.graph, ("name", "doc_string")),
    ):
        for name in names:
            new.ClearField(name)
            if old.HasField(name):
                setattr(new, name, getattr(old, name))
        del new.metadata_props[:]
        new.metadata_props.extend(old.metadata_props)


def engine_operators(model: onnx.ModelProto) -> set[str]:
    """Return the types of the nodes that are neither in ONNX's standard nor functions of the model."""
    functions = {(function.domain, function.name) for function in model.functions}
    used = {(node.domain, node.op_type) for node in all_nodes(model)} - functions
    # Some of onnxruntime's own are in ONNX's domain, and LayerNormalization was so until opset 17.
    return {
        op_type
        for domain, op_type in used
        if domain != "ai.onnx.ml"
        and (domain not in ("", "ai.onnx") or not onnx.defs.has(op_type, opset_of(model.opset_import)))
    }


def is_less_portable(before: onnx.ModelProto, after: onnx.ModelProto) -> bool:
    return opset_of(after.opset_import) > opset_of(before.opset_import) or bool(
        engine_operators(after) - engine_operators(before)
    )
