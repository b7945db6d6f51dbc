"""Telling, without a race, that two versions come to the same kernels."""

import math
from collections import ChainMap
from collections.abc import Hashable
from pathlib import Path

import onnx

from lar.errors import EngineError, ModelError, NoRoomError
from lar.experiment.drafts import weight_bytes
from lar.files import temporary_folder
from lar.graph.load import parse_skeleton
from lar.graph.normalize import normalize
from lar.remedies.working_copy import WorkingCopy

MAX_BYTES = 150 * 10**6
"""The engine writes all weights along with its graph. For more than this, a race is as quick."""
_SETTING_ELEMENTS = 16
"""So few integers may be axes or sizes."""


def kernels_of(file: WorkingCopy) -> int | None:
    """Return the `structure` of the graph that the engine makes of a file, if that can be had."""
    if weight_bytes(file.proto) > MAX_BYTES:
        return None
    with temporary_folder() as folder:
        try:
            file.engine.open(
                file.source(), purpose="checking", save_as=(path := Path(folder, "kernels.onnx"))
            )
            return structure(parse_skeleton(path))
        except (EngineError, ModelError, NoRoomError):
            return None  # A provider that compiles has no graph to save.


def structure(model: onnx.ModelProto) -> int:
    """Return a hash of the operators and their wiring, whatever the names, the order and the weights."""
    return _hash_graph(normalize(model)[0].graph, ChainMap())


def _hash_graph(graph: onnx.GraphProto, outer: ChainMap[str, Hashable]) -> int:
    known = outer.new_child({stored.name: _hash_tensor(stored) for stored in graph.initializer})
    known.update({info.name: ("input", len(known.maps), n) for n, info in enumerate(graph.input)})
    nodes = []
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            known[node.output[0]] = _hash_tensor(node.attribute[0].t)
            continue
        attributes = frozenset(
            (each.name, _hash_graph(each.g, known) if each.HasField("g") else each.SerializeToString())
            for each in node.attribute
        )
        nodes.append(mark := hash((node.domain, node.op_type, attributes, *map(known.get, node.input))))
        known.update({name: (mark, place) for place, name in enumerate(node.output) if name})
    return hash((*sorted(nodes), *(known.get(info.name) for info in graph.output)))


def _hash_tensor(stored: onnx.TensorProto) -> Hashable:
    is_setting = stored.data_type == onnx.TensorProto.INT64 and math.prod(stored.dims) <= _SETTING_ELEMENTS
    values = onnx.numpy_helper.to_array(stored).tobytes() if is_setting and not stored.external_data else b""
    return stored.data_type, tuple(stored.dims), values
