"""The lite flavour: a deployed network, run as a closed box."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lar.engine import Source, read_ort_model
from lar.errors import EngineError
from lar.files import temporary_folder
from lar.models.base import EngineModel
from lar.models.onnx_file import OnnxFileModel
from lar.onnxfile.diagnosis import read_head
from lar.onnxfile.facts import RANDOM_OPS, ModelFacts, Signature
from lar.profiling.ort_kernels import decoded, graphs, items, read_kernels
from lar.profiling.trace import Trace
from lar.tensors import DTYPES, Port, Value

MAX_ORT_BYTES = 10**9


class LiteModel(EngineModel):
    flavour = "lite"

    def profile(self, input_sets: Iterable[Mapping[str, Value]], warmup: int) -> Trace:
        trace = super().profile(input_sets, warmup)
        # The format holds no compiled kernels, and at most 2 GB after the engine has padded the weights.
        with temporary_folder() as folder, suppress(EngineError):
            if self.facts().parameter_bytes < MAX_ORT_BYTES:
                self.save_optimized(saved := Path(folder, "kernels.ort"))
                trace.kernels = read_kernels(saved)
        return trace


class LiteOnnxModel(LiteModel, OnnxFileModel):
    way_out = "Leave out --lite."


class OrtModel(LiteModel):
    """A file in onnxruntime's own format."""

    way_out = "Give lar the .onnx file that it was converted from."

    def read(self) -> Signature:
        read_head(self.path)  # A missing or empty file is better told of in lar's words.
        session = self._timed_session()
        groups = (session.inputs, session.outputs, session.defaults)
        # The session shows an unknown rank as a scalar.
        doubtful = any(port.shape == () for group in groups for port in group)
        shapeless = self._shapeless() if doubtful else set()

        def settle(port: Port) -> Port:
            return replace(port, shape=None) if port.shape == () and port.name in shapeless else port

        return Signature(*([settle(port) for port in group] for group in groups))

    def facts(self) -> ModelFacts:
        model = read_ort_model(self.path)
        scopes = list(graphs(model.Graph()))
        tensors = [tensor for graph in scopes for tensor in items(graph, "Initializers")]
        sizes = [(math.prod(items(tensor, "Dims")), DTYPES.get(tensor.DataType())) for tensor in tensors]
        nodes = [node for graph in scopes for node in items(graph, "Nodes")]
        domains = {decoded(node.Domain()) for node in nodes}
        opsets = {decoded(opset.Domain()): opset.Version() for opset in items(model, "OpsetImport")}
        return ModelFacts(
            f"{decoded(model.ProducerName())} {decoded(model.ProducerVersion())}".strip(),
            model.IrVersion(),
            # The converter adds every domain that it knows.
            {domain or "ai.onnx": version for domain, version in opsets.items() if domain in {"", *domains}},
            len(nodes),
            sum(elements for elements, _ in sizes),
            sum(elements * dtype.bits for elements, dtype in sizes if dtype) // 8,
            any(decoded(node.OpType()) in RANDOM_OPS for node in nodes),
        )

    def _source(self) -> Source:
        return Source(self.path, is_ort_format=True)

    def _shapeless(self) -> set[str]:
        names = set()
        for argument in items(read_ort_model(self.path).Graph(), "NodeArgs"):
            declared = argument.Type()
            is_tensor = declared is not None and declared.ValueType() == _TENSOR_TYPE
            if not is_tensor or not declared.Value().Offset(_SHAPE_SLOT):
                names.add(decoded(argument.Name()))
        return names


# From onnxruntime's flatbuffer schema: TypeInfoValue.tensor_type, and TensorTypeAndShape.shape.
_TENSOR_TYPE, _SHAPE_SLOT = 1, 6
