"""The model that remedies change."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Self

import onnx

from lar.engine import Engine, Source
from lar.experiment.drafts import MAX_INLINE_BYTES, WeightStore, bytes_of, under_one_folder
from lar.graph import Graph
from lar.graph.load import parse_anchored
from lar.graph.normalize import model_tensors, normalize
from lar.graph.save import save_with_weights
from lar.graph.weights import embed
from lar.onnxfile.skeleton import MIN_BYTES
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

    @classmethod
    def read(cls, path: Path, locate: Callable[[str], Path], engine: Engine, store: WeightStore) -> Self:
        """Return the model of a file. `locate` finds a file of its external data."""
        proto = parse_anchored(path, locate)
        for stored in model_tensors(proto):
            if stored.external_data and bytes_of([stored]) < MIN_BYTES:
                embed(stored, Path)  # Shape inference reads no external data.
        return cls(proto, engine, store)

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

    def save(self, path: Path, *, is_apart: bool = False) -> list[Path]:
        """Write it, and return the files, the model last. Weights go into PATH.data if they must or may."""
        is_apart = is_apart or bytes_of(model_tensors(self.proto)) > MAX_INLINE_BYTES
        data = path.with_name(f"{path.name}.data") if is_apart else None
        save_with_weights(copy.deepcopy(self.proto), {}, Path, path, data)
        return [*filter(None, [data]), path]
