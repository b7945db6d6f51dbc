"""Making a Graph of a file, and of what the engine optimises it into."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from lar.engine import Engine, Source
from lar.engine.settings import on_cpu
from lar.errors import ModelError
from lar.files import temporary_folder
from lar.graph.layout import mark_blocked
from lar.graph.lineage import trace_lineage
from lar.graph.normalize import all_graphs, model_tensors, normalize
from lar.graph.structure import Graph
from lar.onnxfile.diagnosis import MAX_NESTING, open_onnx
from lar.onnxfile.skeleton import read_skeleton
from lar.tensors import Array

MAX_REPLACED_BYTES = 2 * 10**9

# Stands for the model's own file, whose name need not be valid in a protobuf string.
_ITSELF = "\0"


def load_graph(
    path: Path, engine: Engine, locate: Callable[[str], Path], weights: Mapping[str, Array]
) -> Graph:
    """Return a file's graph, with `weights` in place of its own. `locate` finds a file of external data."""
    if sum(value.nbytes for value in weights.values()) > MAX_REPLACED_BYTES:
        raise ModelError("the weights to replace are over 2 GB", "Give them as the model's external data.")
    written = parse_skeleton(path)
    for stored in (stored for stored in written.graph.initializer if stored.name in weights):
        stored.CopyFrom(onnx.numpy_helper.from_array(weights[stored.name], stored.name))
    return _build(written, path, engine, locate)


def optimize_graph(graph: Graph, source: Source, folder: Path, engine: Engine) -> Graph:
    """Have the engine save the kernels that it makes of a graph's source, and read them from `folder`."""
    path = folder / "optimized.onnx"
    engine.open(source, save_as=path)

    def locate(location: str) -> Path:
        # The engine may go on referring to a weight that it did not change.
        beside = folder / location
        return (beside if beside.exists() else (graph.data_folder or folder) / location).resolve()

    saved = parse_skeleton(path)
    for scope in all_graphs(saved.graph):
        _drop_repeated_constants(scope)
    optimized = _build(saved, path, graph.engine, locate)
    mark_blocked(optimized)
    trace_lineage(graph, optimized)
    return optimized


def graph_as_dealt_out(graph: Graph) -> Graph:
    """Return the kernels that the engine deals out to providers, after its basic optimisations.

    The graph is for its nodes and their lineage. It cannot be run, as the file of its weights is gone.
    """
    engine = on_cpu(graph.engine)
    engine.optimization = "none" if engine.optimization == "none" else "basic"
    with temporary_folder() as folder:
        return optimize_graph(graph, graph.timed_source(), Path(folder), engine)


def parse_skeleton(path: Path) -> onnx.ModelProto:
    """Return the model as its file has it, but without the data of its large tensors."""
    with open_onnx(path) as model:
        skeleton = read_skeleton(model, _ITSELF)
    try:
        return onnx.ModelProto.FromString(skeleton)
    except DecodeError as error:
        raise ModelError(f"{path} is damaged, or nests subgraphs more than {MAX_NESTING} deep") from error


def parse_anchored(path: Path, locate: Callable[[str], Path]) -> onnx.ModelProto:
    """Return the file's skeleton, with an absolute location for the data of each tensor that has one."""
    model, find = parse_skeleton(path), cache(locate)
    for entry in locations(model):
        entry.value = str(path.resolve() if entry.value == _ITSELF else find(entry.value))
    return model


def locations(model: onnx.ModelProto) -> list[onnx.StringStringEntryProto]:
    """Return the entries that name the files of a model's external data."""
    return [e for stored in model_tensors(model) for e in stored.external_data if e.key == "location"]


def _drop_repeated_constants(graph: onnx.GraphProto) -> None:
    """Remove the constants that the engine has saved twice.

    In nested subgraphs, the engine saves a Constant node and also the initializer made of it.

    Up to 1.30 it also saves a subgraph's initializers twice, of which the later one is valid.
    """
    stored: set[str] = set()
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name in stored:
            del graph.initializer[index]
        stored.add(tensor.name)
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Constant" and node.output[0] in stored:
            del graph.node[index]


def _drop_overruled_functions(model: onnx.ModelProto, engine: Engine) -> None:
    """Remove each function that is named like an operator of the engine or a library, which runs instead."""
    imports = (*(opset for f in model.functions for opset in f.opset_import), *model.opset_import)
    versions = {opset.domain: opset.version for opset in imports}

    @cache
    def is_overruled(domain: str, name: str) -> bool:
        trial = onnx.ModelProto(ir_version=model.ir_version)
        trial.opset_import.add(domain=domain, version=versions.get(domain, 1))
        trial.graph.node.add(op_type=name, domain=domain, output=["y"])
        return engine.has_operator(trial.SerializeToString())

    for index, function in reversed(list(enumerate(model.functions))):
        if is_overruled(function.domain, function.name):
            del model.functions[index]


def _build(written: onnx.ModelProto, path: Path, engine: Engine, locate: Callable[[str], Path]) -> Graph:
    try:
        _drop_overruled_functions(written, engine)
        proto, labels = normalize(written)
    except (TypeError, UnicodeDecodeError) as error:  # protobuf hands such a name over as bytes.
        raise ModelError(
            f"{path} is damaged, or has a name that is not UTF-8", "--lite may still run it."
        ) from error

    # A model loaded from bytes gets one folder for its data, and the engine follows no link out of it.
    entries = locations(proto)
    files = {name: path.resolve() if name == _ITSELF else locate(name) for name in {e.value for e in entries}}
    if len({file.anchor for file in files.values()}) > 1:
        raise ModelError(f"{path} and its weights must be on one drive")
    folder = Path(os.path.commonpath([file.parent for file in files.values()])) if files else None
    relative = {name: os.path.relpath(file, folder) for name, file in files.items()}
    for entry in entries:
        entry.value = relative[entry.value]
    return Graph(proto, labels, folder, engine)
