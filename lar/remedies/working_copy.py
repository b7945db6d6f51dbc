"""The model that remedies change."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Self

import onnx

from lar.engine import Engine, Source
from lar.experiment.drafts import (
    MAX_INLINE_BYTES,
    WeightStore,
    anchor,
    bytes_of,
    restore_metadata,
    under_one_folder,
)
from lar.graph import Graph
from lar.graph.load import parse_anchored
from lar.graph.names import FreshNames
from lar.graph.normalize import model_tensors, normalize, subgraphs
from lar.graph.protos import all_nodes
from lar.graph.save import save_with_weights
from lar.graph.weights import embed
from lar.models.mdl import GraphModel
from lar.onnxfile.skeleton import MIN_BYTES
from lar.stash import Stash
from lar.tensors import Value


@dataclass(eq=False)
class WorkingCopy:
    """A model as its file has it, faults and functions included, with what remedies must know of the run.

    Large weights are external data at absolute locations, so a copy is small whatever the model's size.
    """

    proto: onnx.ModelProto
    engine: Engine
    store: WeightStore
    """Where new weights go."""
    _: KW_ONLY
    input_sets: Sequence[Mapping[str, Value]] = ()
    """Inputs that the model is run on. There are none for a model that does not load yet."""
    is_portable: bool = False
    """Whether it has to keep its opset, and do without onnxruntime's own operators."""
    spared: frozenset[str] = frozenset()
    """The names of the nodes that a remedy is to leave alone. `Editor.nodes` passes over them."""
    shared: Stash = field(default_factory=Stash, repr=False)
    """What all its copies have in common."""

    @classmethod
    def read(cls, path: Path, locate: Callable[[str], Path], engine: Engine, store: WeightStore) -> Self:
        """Return the model of a file. `locate` finds a file of its external data."""
        proto = parse_anchored(path, locate)
        return cls(_with_small_tensors(proto), engine, store)

    @classmethod
    def of(cls, file: GraphModel, store: WeightStore) -> Self:
        """Return a loaded model, with the passes and the weights that the run has given it."""
        if not (file.applied_passes or file.supplements.weights):
            return cls.read(file.path, file._locate, file.engine, store)
        model = cls.of_graph(file.graph, store)
        restore_metadata(model.proto, file.graph, file.path)
        return model

    @classmethod
    def of_graph(cls, graph: Graph, store: WeightStore) -> Self:
        """Return a graph's model, in which nodes and tensors go by their keys."""
        proto = graph.copy_proto()
        anchor(proto.graph, graph)
        return cls(_with_small_tensors(proto), graph.engine, store)

    def name_nodes(self) -> None:
        """Give each unnamed node the name that lar shows for it, so that it keeps that through changes."""
        fresh = FreshNames(node.name for node in all_nodes(self.proto))
        lists = [
            ("", self.proto.graph.node),
            *((f"{each.name}/", each.node) for each in self.proto.functions),
        ]
        for prefix, nodes in lists:
            for index, node in enumerate(nodes):
                if not node.name:
                    node.name = fresh(f"{prefix}{node.op_type}_{index}")
                lists += ((f"{node.name}/{body.name}/", body.g.node) for body in subgraphs(node))

    def copy(self) -> Self:
        return replace(self, proto=copy.deepcopy(self.proto))

    def source(self) -> Source:
        """Return the model as the engine takes it."""
        proto, folder = under_one_folder(self.proto)
        return Source(proto.SerializeToString(), folder)

    def graph(self) -> Graph:
        """Return the model in the form that probes, walks and experiments take."""
        proto, folder = under_one_folder(self.proto)
        return Graph(*normalize(proto), folder, self.engine)

    def graph_proto(self) -> onnx.ModelProto:
        """Return a copy of `proto` without functions, in which the nodes are in order and no name repeats."""
        return normalize(self.proto)[0]

    def save(self, path: Path, *, is_apart: bool = False) -> list[Path]:
        """Write it, and return the files, the model last. Weights go into PATH.data if they must or may."""
        is_apart = is_apart or bytes_of(model_tensors(self.proto)) > MAX_INLINE_BYTES
        data = path.with_name(f"{path.name}.data") if is_apart else None
        save_with_weights(copy.deepcopy(self.proto), {}, Path, path, data)
        return [*filter(None, [data]), path]


def _with_small_tensors(model: onnx.ModelProto) -> onnx.ModelProto:
    """Read in the external data of small tensors, which shape inference may need."""
    for stored in model_tensors(model):
        if stored.external_data and bytes_of([stored]) < MIN_BYTES:
            embed(stored, Path)
    return model
