"""Models that are made from a graph's own messages and from new weights, none of which is in memory.

A draft is a `ModelProto` like `Graph.proto`. The location of its external data is relative to the graph's
data folder, or absolute.
"""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from lar.engine import Source
from lar.engine.settings import on_cpu
from lar.errors import EngineError, ModelError
from lar.files import writing
from lar.graph import Graph, Tensor, read_stored
from lar.graph.load import locations, parse_skeleton
from lar.graph.normalize import Labels, all_graphs, stored_tensors, weights
from lar.graph.save import ALIGNMENT, save_with_weights
from lar.graph.weights import stored_size
from lar.onnxfile.skeleton import MIN_BYTES
from lar.tensors import Array, Value

MAX_INLINE_BYTES = 2 * 10**9
"""A protobuf message ends at 2 GiB, and the nodes need some of that."""


class WeightStore:
    """A scratch file for the new weights of drafts."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._offsets: dict[bytes, int] = {}

    def scratch(self, name: str) -> Path:
        """Return the path for another file that lasts as long as the store."""
        return self._path.with_name(f"{self._path.name}.{name}")

    def add(self, name: str, values: Array) -> onnx.TensorProto:
        """Return an initializer with these values."""
        return self.take(onnx.numpy_helper.from_array(values, name))

    def take(self, stored: onnx.TensorProto) -> onnx.TensorProto:
        """Return a tensor like this one whose data, if it is large, lies in the store."""
        if len(content := stored.raw_data) < MIN_BYTES:
            return onnx.TensorProto.FromString(stored.SerializeToString())
        # A search makes the same weights again and again.
        if (digest := hashlib.sha256(content).digest()) not in self._offsets:
            with writing(self._path), self._path.open("ab") as file:
                file.write(bytes(-file.tell() % ALIGNMENT))
                offset = file.tell()
                file.write(content)
            self._offsets[digest] = offset
        place = {"location": self._path, "offset": self._offsets[digest], "length": len(content)}
        moved = onnx.TensorProto(name=stored.name, dims=stored.dims, data_type=stored.data_type)
        moved.data_location = onnx.TensorProto.EXTERNAL
        for key, value in place.items():
            moved.external_data.add(key=key, value=str(value))
        return moved


def read_weight(tensor: Tensor) -> Array:
    """Return the values of a dense weight or constant, in their shape."""
    chunks = list(read_stored(tensor)) or [np.zeros(0, tensor.dtype.numpy if tensor.dtype else None)]
    return np.concatenate(chunks).reshape(tensor.stored_shape or ())


def bytes_of(tensors: Iterable[onnx.TensorProto]) -> int:
    return sum(map(stored_size, tensors))


def weight_bytes(draft: onnx.ModelProto) -> int:
    return bytes_of(stored_tensors(draft.graph))


def numbered(name: str) -> Iterator[str]:
    """Yield the name, and then the name with ever higher numbers."""
    yield name
    yield from (f"{name}_{number}" for number in itertools.count(2))


def anchor(copy: onnx.GraphProto, graph: Graph) -> list[onnx.StringStringEntryProto]:
    """Make the locations of the weights absolute in a copy of some of the graph, and return them."""
    tensors = stored_tensors(copy)
    entries = [entry for stored in tensors for entry in stored.external_data if entry.key == "location"]
    for entry in entries:
        entry.value = str((graph.data_folder or Path()) / entry.value)
    return entries


def source_of(draft: onnx.ModelProto, graph: Graph) -> Source:
    """Return a normalised draft as the engine takes it."""
    model, folder = under_one_folder(draft, graph.data_folder)
    return Graph(model, Labels(), folder, graph.engine).timed_source()


def as_graph(draft: onnx.ModelProto, graph: Graph) -> Graph:
    """Return the graph of a draft, whose nodes and tensors keep the names that they have in `graph`."""
    model, folder = under_one_folder(draft, graph.data_folder)
    revised = graph.revised(model)
    revised.data_folder = folder
    return revised


def evaluate(part: onnx.ModelProto, graph: Graph, inputs: Mapping[str, Value]) -> Sequence[Value] | None:
    """Return what some of a graph's nodes give on the CPU, or None if the engine cannot run them alone."""
    try:
        return on_cpu(graph.engine).open(source_of(part, graph), optimize=False).inference()(inputs)
    except EngineError:
        if graph.engine.is_cancelled:
            raise
        return None


def under_one_folder(
    draft: onnx.ModelProto, data_folder: Path | None = None
) -> tuple[onnx.ModelProto, Path | None]:
    """Return a copy whose locations start at one folder above all its data, and that folder."""
    model = onnx.ModelProto()
    model.CopyFrom(draft)
    for entry in (entries := locations(model)):
        entry.value = str((data_folder or Path()) / entry.value)
    files = [Path(file) for file in {entry.value for entry in entries}]
    if len({file.anchor for file in files}) > 1:
        raise ModelError("the models, and any file to be written, must be on one drive")
    folder = Path(os.path.commonpath([file.parent for file in files])) if files else None
    for entry in entries:
        entry.value = os.path.relpath(entry.value, folder)
    return model, folder


def save_draft(draft: onnx.ModelProto, graph: Graph, path: Path, *, is_apart: bool) -> list[Path]:
    """Write it, and return the files, the model last. Weights go into PATH.data if they must or may."""
    model = onnx.ModelProto()
    model.CopyFrom(draft)
    is_apart = is_apart or weight_bytes(model) > MAX_INLINE_BYTES
    data = path.with_name(f"{path.name}.data") if is_apart else None
    save_with_weights(model, {}, (graph.data_folder or Path()).joinpath, path, data)
    return [*filter(None, [data]), path]


def restore_metadata(draft: onnx.ModelProto, graph: Graph, path: Path) -> None:
    """Give a draft what the file at `path` says of itself and of its nodes, which its graph leaves out."""
    written = parse_skeleton(path)
    for name in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        if written.HasField(name):
            setattr(draft, name, getattr(written, name))
    del draft.metadata_props[:]
    draft.metadata_props.extend(graph.proto.metadata_props)
    draft.graph.name = written.graph.name or "main"
    _copy_notes(written.graph, draft.graph)

    # Nodes go by their outputs, as a converted node may have another name.
    notes = {tuple(n.output): n for scope in all_graphs(written.graph) for n in scope.node}
    for node in (node for scope in all_graphs(draft.graph) for node in scope.node):
        tensors = (graph.tensors.get(key) for key in node.output)
        if original := notes.get(tuple(tensor.name if tensor else "" for tensor in tensors)):
            _copy_notes(original, node)
    _restore_names(draft, graph)


def _restore_names(draft: onnx.ModelProto, graph: Graph) -> None:
    """Give the subgraphs their own names back. Two branches may share some, which a graph makes unique."""
    inner = (tensor for tensor in graph.tensors.values() if tensor.scope.owner)
    tensors = {t.key: t.name for t in inner if t.label == t.name and not _is_shadowing(t)}
    nodes = {node.key: node.name for node in graph.nodes if not node.calls}
    for scope in list(all_graphs(draft.graph))[:-1]:
        values: list[Any] = [*scope.input, *scope.output, *scope.value_info, *weights(scope)]
        for named in values:
            named.name = tensors.get(named.name, named.name)
        for node in scope.node:
            node.name = nodes.get(node.name, node.name)
            node.input[:] = [tensors.get(key, key) for key in node.input]
            node.output[:] = [tensors.get(key, key) for key in node.output]


def _is_shadowing(tensor: Tensor) -> bool:
    namesake = tensor.scope.graph.tensors.get(tensor.name, tensor)
    around = [tensor.scope.graph.main, *tensor.scope.chain()]
    return namesake.scope is not tensor.scope and namesake.scope in around


def _copy_notes(source: onnx.GraphProto | onnx.NodeProto, target: onnx.GraphProto | onnx.NodeProto) -> None:
    if source.doc_string:
        target.doc_string = source.doc_string
    if not target.metadata_props:
        target.metadata_props.extend(source.metadata_props)
