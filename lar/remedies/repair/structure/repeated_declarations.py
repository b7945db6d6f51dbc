"""Inputs, weights, functions and entries of metadata that a file has twice."""

import copy
from collections.abc import Callable, MutableSequence, Sequence
from pathlib import Path
from typing import Any

import onnx

from lar.graph.protos import all_nodes, bodies, graphs, result_names
from lar.graph.weights import embed
from lar.remedies.remedy import Change
from lar.remedies.repairing import Ambiguous, Repair
from lar.remedies.working_copy import WorkingCopy


class RepeatedDeclarations(Repair):
    name = "repeated-declarations"
    cause = "The file has an input, a weight, a function or an entry of metadata twice."
    cure = "It now has each once."
    order = 15
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        proto, details = model.proto, list[str]()
        read = {name for node in all_nodes(proto) for name in node.input}
        read.update(*map(result_names, bodies(proto)))

        def content(stored: onnx.TensorProto) -> object:
            return content_of(stored) if stored.name in read else None

        for graph in graphs(proto):
            details += _keep_first(graph.initializer, "weight", lambda stored: stored.name, content)
        details += _keep_first(proto.graph.input, "input", lambda port: port.name, lambda port: port.type)
        details += _keep_first(proto.functions, "function", _function_name, _definition)
        details += _keep_first(
            proto.metadata_props, "metadata key", lambda entry: entry.key, lambda e: e.value
        )
        return [Change(detail=detail) for detail in details]


def _keep_first(
    items: MutableSequence[Any], kind: str, name_of: Callable[[Any], str], content: Callable[[Any], object]
) -> list[str]:
    """Remove each item that repeats an earlier one, and refuse one that has only its name."""
    first: dict[str, Any] = {}
    repeats = {}
    for index, item in enumerate(items):
        if (name := name_of(item)) not in first:
            first[name] = item
        elif content(item) == content(first[name]):
            repeats[index] = f"The {kind} {name} was there twice."
        else:
            refusal = Ambiguous(
                f"it has the {kind} {name} twice, and the two differ", "the first is meant", "the second"
            )
            refusal.details.append("Remove the other one, or give it a name of its own.")
            raise refusal
    for index in reversed(repeats):
        del items[index]
    return list(repeats.values())


def content_of(stored: onnx.TensorProto) -> object:
    embed(whole := copy.deepcopy(stored), Path)
    values = onnx.numpy_helper.to_array(whole)
    return values.dtype, values.shape, values.tolist() if values.dtype == object else values.tobytes()


def _function_name(function: onnx.FunctionProto) -> str:
    return ":".join(filter(None, (function.domain, function.name, function.overload)))


def _definition(function: onnx.FunctionProto) -> object:
    return [list(part) for part in (function.input, function.output, function.node, function.attribute_proto)]
