"""The files of one model as a single graph, so that a check of a graph can follow a whole generation."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from lar.errors import UsageError
from lar.graph import Graph, Pass
from lar.graph.normalize import normalize, stored_tensors
from lar.graph.structure import FILES_KEY
from lar.models.mdl import GraphModel
from lar.models.stepped import Call
from lar.tensors import Port, Value

WHICH = "lar/file"
"""The input with the number of the file that is to run."""


class JoinedModel(GraphModel):
    """One graph of all the model's files.

    Each file is a branch of an If that has the file's name. It is probed and walked, but never timed.
    """

    def __init__(self, parts: Sequence[GraphModel]) -> None:
        super().__init__(parts[-1].path)
        self._parts, self.engine, self.timeline = parts, parts[-1].engine, parts[-1].timeline
        self._become(_join(parts))

    def inputs_for(self, call: Call) -> dict[str, Value]:
        """Return the joined graph's inputs for a call.

        The inputs of the other files are empty, and no node reads them.
        """
        idle = {port.name: _nothing(port) for port in self.signature.inputs}
        return {**idle, **call.inputs, WHICH: np.array(self._parts.index(call.model))}

    def outputs_of(self, call: Call) -> dict[str, Value]:
        return {_output_name(call.model, name): value for name, value in call.outputs.items()}

    def apply(self, rewrite: Pass) -> None:
        for part in self._parts:
            part.running_plugin = self.running_plugin
            part.apply(rewrite)
        self.applied_passes = self._parts[-1].applied_passes
        self._become(_join(self._parts))

    @contextmanager
    def edit(self, name: str = "") -> Iterator[onnx.ModelProto]:
        raise UsageError("a model of several files cannot be edited as one graph", "Use a lar.graph.Pass.")
        yield

    def compile(self) -> None:
        self._is_compiled = True
        for observer in self._shared.values():
            observer.compile()


def _join(parts: Sequence[GraphModel]) -> Graph:
    folders = [folder for part in parts if (folder := part.graph.data_folder)]
    folder = Path(os.path.commonpath(folders)) if folders else None
    joined = onnx.ModelProto(ir_version=max(part.graph.proto.ir_version for part in parts))
    joined.graph.name = "joined"
    inputs = {WHICH: helper.make_tensor_value_info(WHICH, onnx.TensorProto.INT64, [])}
    opsets: dict[str, int] = {}
    for number, part in enumerate(parts):
        proto = part.graph.copy_proto()
        for opset in proto.opset_import:
            if opsets.setdefault(opset.domain, opset.version) != opset.version and not opset.domain:
                raise UsageError(
                    f"cannot check {part.path} and {parts[0].path} together: their opsets differ"
                )
        for entry in (e for t in stored_tensors(proto.graph) for e in t.external_data if e.key == "location"):
            entry.value = os.path.relpath((part.graph.data_folder or Path()) / entry.value, folder)
        for port in part.signature.inputs:
            assert port.dtype
            # Without sizes, so that it can be empty while another file runs.
            info = helper.make_tensor_value_info(port.name, port.dtype.code, _free_shape(port))
            if inputs.setdefault(port.name, info) != info:
                raise UsageError(f"cannot check the files together: they give {port.name} different types")
        _add_branch(joined.graph, number, part, proto.graph)
    joined.graph.input.extend(inputs.values())
    joined.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets.items())
    joined.metadata_props.add(key=FILES_KEY, value=WHICH)
    proto, labels = normalize(joined)
    for part, branch in zip(parts, (node for node in proto.graph.node if node.op_type == "If"), strict=True):
        body = next(attribute.g for attribute in branch.attribute if attribute.name == "then_branch")
        noted = part.graph._labels.metadata
        labels.metadata |= {
            copy.name: noted[node.key]
            for node, copy in zip(part.graph.main.nodes, body.node, strict=True)
            if node.key in noted
        }
    return Graph(proto, labels, folder, parts[-1].engine)


def _add_branch(graph: onnx.GraphProto, number: int, part: GraphModel, body: onnx.GraphProto) -> None:
    name, ports = part.path.name, part.signature.outputs
    del body.input[:], body.value_info[:]
    idle = onnx.GraphProto(name="idle")
    for info, port in zip(body.output, ports, strict=True):
        assert port.dtype
        info.CopyFrom(helper.make_tensor_value_info(port.name, port.dtype.code, _free_shape(port)))
        for branch, made in ((idle, f"{WHICH}/{number}/{port.name}"), (graph, _output_name(part, port.name))):
            branch.output.append(info)
            branch.output[-1].name = made
        idle.initializer.append(onnx.numpy_helper.from_array(_nothing(port), idle.output[-1].name))
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(number), f"{WHICH}/{number}"))
    is_chosen, outputs = f"{WHICH}/is_{number}", [_output_name(part, port.name) for port in ports]
    graph.node.append(helper.make_node("Equal", [WHICH, f"{WHICH}/{number}"], [is_chosen], is_chosen))
    graph.node.append(helper.make_node("If", [is_chosen], outputs, name, then_branch=body, else_branch=idle))


def _output_name(part: GraphModel, name: str) -> str:
    return f"{name} of {part.path.name}"


def _free_shape(port: Port) -> list[None] | None:
    return None if port.shape is None else [None] * len(port.shape)


def _nothing(port: Port) -> np.ndarray:
    return np.zeros([0] * len(port.shape or ()), port.dtype.numpy if port.dtype else None)
