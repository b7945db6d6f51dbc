"""The lite flavour: a deployed network, run as a closed box."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lar.engine import Source, read_ort_model
from lar.models.base import EngineModel, ModelFacts, Signature
from lar.models.diagnosis import check_ort_file
from lar.models.onnx_file import OnnxFileModel
from lar.tensors import DTYPES, Port


class LiteOnnxModel(OnnxFileModel):
    flavour = "lite"
    way_out = "Leave out --lite."


class OrtModel(EngineModel):
    """A file in onnxruntime's own format."""

    flavour = "lite"
    way_out = "Give lar the .onnx file that it was converted from."

    def read(self) -> Signature:
        check_ort_file(self.path)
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
        graphs = list(_graphs(model.Graph()))
        tensors = [tensor for graph in graphs for tensor in _items(graph, "Initializers")]
        sizes = [(math.prod(_items(tensor, "Dims")), DTYPES.get(tensor.DataType())) for tensor in tensors]
        domains = {_text(node.Domain()) for graph in graphs for node in _items(graph, "Nodes")}
        opsets = {_text(opset.Domain()): opset.Version() for opset in _items(model, "OpsetImport")}
        return ModelFacts(
            f"{_text(model.ProducerName())} {_text(model.ProducerVersion())}".strip(),
            model.IrVersion(),
            # The converter adds every domain that it knows.
            {domain or "ai.onnx": version for domain, version in opsets.items() if domain in {"", *domains}},
            sum(graph.NodesLength() for graph in graphs),
            sum(elements for elements, _ in sizes),
            sum(elements * dtype.bits for elements, dtype in sizes if dtype) // 8,
        )

    def _source(self) -> Source:
        return Source(self.path, is_ort_format=True)

    def _shapeless(self) -> set[str]:
        names = set()
        for argument in _items(read_ort_model(self.path).Graph(), "NodeArgs"):
            declared = argument.Type()
            is_tensor = declared is not None and declared.ValueType() == _TENSOR_TYPE
            if not is_tensor or not declared.Value().Offset(_SHAPE_SLOT):
                names.add(_text(argument.Name()))
        return names


# From onnxruntime's flatbuffer schema: TypeInfoValue.tensor_type, and TensorTypeAndShape.shape.
_TENSOR_TYPE, _SHAPE_SLOT = 1, 6


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in _items(graph, "Nodes"):
        for attribute in _items(node, "Attributes"):
            if body := attribute.G():
                yield from _graphs(body)


def _items(table: Any, vector: str) -> Iterator[Any]:
    return map(getattr(table, vector), range(getattr(table, f"{vector}Length")()))


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")
