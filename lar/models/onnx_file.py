"""What both flavours can tell of an .onnx file without parsing its graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from lar import text
from lar.engine import Source
from lar.engine.versions import FOLLOWS_LINKED_DATA_SINCE
from lar.errors import EngineError, ModelError
from lar.models.base import EngineModel
from lar.onnxfile import outline
from lar.onnxfile.diagnosis import open_onnx
from lar.onnxfile.facts import ModelFacts, Signature, Use
from lar.onnxfile.skeleton import locate_data
from lar.onnxfile.uses import find_uses
from lar.tensors import DTYPES, Array, Port
from lar.wire import Message, ModelField

if TYPE_CHECKING:
    from lar.graph import Graph


class OnnxFileModel(EngineModel):
    def read(self) -> Signature:
        with self._open() as model:
            signature = outline.read_signature(model)
            outline.check_functions(model)
            if not model.count(ModelField.OPSET_IMPORT):
                raise ModelError(f"{self.path} names no opset: it is truncated, or was exported wrongly")
        if not signature.outputs:
            raise ModelError(f"{self.path} has no outputs, so there is nothing to run")
        return signature

    def compile(self) -> None:
        try:
            super().compile()
        except EngineError:
            self.data_files()  # A missing one is better said in lar's words.
            raise

    def facts(self) -> ModelFacts:
        with self._open() as model:
            return outline.read_facts(model)

    def metadata(self) -> dict[str, str]:
        """Return the entries that the exporter has left in the file."""
        with self._open() as model:
            return {entry.text(1): entry.text(2) for entry in model.children(ModelField.METADATA_PROPS)}

    def mentions_float16(self) -> bool:
        with self._open() as model:
            return super().mentions_float16() or outline.makes_type(model, DTYPES["float16"].code)

    def uses(self, inputs: Collection[str]) -> Mapping[str, Sequence[Use]]:
        with self._open() as model:
            return find_uses(model, inputs)

    def weights(self) -> Sequence[Port]:
        with self._open() as model:
            return outline.read_weights(model)

    def data_files(self) -> Collection[Path]:
        with open_onnx(self.path) as model:
            locations = outline.read_locations(model, but=self.supplements.weights)
        if (place := self.supplements.data_path) and not place.is_dir() and len(locations) > 1:
            files = f"{len(locations):,} files ({text.listing(sorted(locations), 2)})"
            raise ModelError(f"{self.path} keeps weights in {files}, so name their folder, not {place}")
        return list(map(self._locate, locations))

    def save_with(self, weights: Mapping[str, Array], path: Path, data: Path | None = None) -> None:
        """Write the model as its file has it, but for these weights. Large ones go into `data`, beside it."""
        import onnx

        from lar.graph.save import save_with_weights

        model = onnx.ModelProto.FromString(self.path.read_bytes())
        save_with_weights(model, {**self.supplements.weights, **weights}, self._locate, path, data)

    def _open(self) -> AbstractContextManager[Message]:
        return open_onnx(self.path)

    def _source(self) -> Source:
        follows_links = self.engine._release >= FOLLOWS_LINKED_DATA_SINCE
        is_refused = not follows_links and self.path.is_symlink() and self.data_files()
        return self._read_graph().timed_source() if self.supplements or is_refused else Source(self.path)

    def _read_graph(self) -> Graph:
        from lar.graph.load import load_graph

        return load_graph(self.path, self.engine, self._locate, self.supplements.weights)

    def _locate(self, location: str) -> Path:
        place = self.supplements.data_path or self.supplements.data_files.get(Path(location).name)
        return place.resolve() if place and not place.is_dir() else locate_data(self.path, location, place)
