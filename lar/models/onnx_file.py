"""What both flavours can tell of an .onnx file without parsing its graph."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from lar.engine import Source
from lar.errors import EngineError, ModelError
from lar.models import outline
from lar.models.base import EngineModel, ModelFacts, Signature, Use
from lar.models.diagnosis import open_onnx
from lar.models.skeleton import locate_data
from lar.models.uses import find_uses
from lar.models.wire import Message, ModelField


class OnnxFileModel(EngineModel):
    def read(self) -> Signature:
        with self._open() as model:
            signature = outline.read_signature(model)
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

    def uses(self, inputs: Collection[str]) -> Mapping[str, Sequence[Use]]:
        with self._open() as model:
            return find_uses(model, inputs)

    def data_files(self) -> Collection[Path]:
        with open_onnx(self.path) as model:
            return [locate_data(self.path, location) for location in outline.read_locations(model)]

    def _open(self) -> AbstractContextManager[Message]:
        return open_onnx(self.path)

    def _source(self) -> Source:
        return Source(self.path)
