"""What a .tflite file declares, read through the flatbuffer classes that LiteRT ships."""

import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ai_edge_litert import schema_py_generated as schema  # type: ignore[import-untyped]

import lar
from lar.tensors import DTYPES, DType, Port

TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
RANDOM_OPS = {
    code for name, code in vars(schema.BuiltinOperator).items() if name.startswith(("RANDOM_", "MULTINOMIAL"))
}


class Quantisation(NamedTuple):
    scale: float
    zero_point: int


class End(NamedTuple):
    """An input or an output of the main graph."""

    port: Port
    tensor: int
    quantisation: Quantisation | None


class File(NamedTuple):
    content: bytes
    inputs: list[End]
    outputs: list[End]
    other_signatures: list[str]
    facts: lar.ModelFacts


def read_file(path: Path) -> File:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise lar.ModelError(f"cannot read {path}: {error.strerror}") from error
    if not schema.Model.ModelBufferHasIdentifier(content, 0):
        raise lar.ModelError(f"{path} is not a LiteRT model", "It lacks the mark TFL3 near its start.")
    try:
        return _parse(content)
    except (AttributeError, LookupError, TypeError, ValueError, struct.error) as error:
        raise lar.ModelError(f"{path} is damaged or cut short", "Copy or convert it again.") from error


def _parse(content: bytes) -> File:
    model = schema.Model.GetRootAs(content)
    main, signatures = _items(model, "Subgraphs")[0], _items(model, "SignatureDefs")
    own = [signature for signature in signatures if signature.SubgraphIndex() == 0][:1]

    def ends(side: str) -> list[End]:
        # A signature has the names that the model's author chose: x, for serving_default_x:0.
        names = {entry.TensorIndex(): entry.Name() for signature in own for entry in _items(signature, side)}
        return _ends(main, side, names)

    others = [_decoded(signature.SignatureKey()) for signature in signatures if signature.SubgraphIndex()]
    return File(content, ends("Inputs"), ends("Outputs"), others, _facts(model))


def _ends(graph: Any, side: str, names: Mapping[int, bytes]) -> list[End]:
    ends: dict[str, End] = {}
    tensors = _items(graph, "Tensors")
    for index in dict.fromkeys(_items(graph, side)):
        tensor = tensors[index]
        name = _decoded(names.get(index) or tensor.Name())
        if not name or name in ends:  # The format goes by numbers, and lar by names.
            name = f"{name or 'tensor'}_{index}"
        dims = _items(tensor, "ShapeSignature") or _items(tensor, "Shape")
        # Older files do not tell a scalar from an unknown rank. LiteRT takes such an input for a scalar.
        is_known = dims or tensor.HasRank() or side == "Inputs"
        shape = tuple(None if dim < 0 else dim for dim in dims) if is_known else None
        ends[name] = End(Port(name, _dtype(tensor), shape), index, _quantisation(tensor.Quantization()))
    return list(ends.values())


def _quantisation(table: Any) -> Quantisation | None:
    is_per_tensor = table and table.ScaleLength() == table.ZeroPointLength() == 1
    return Quantisation(table.Scale(0), table.ZeroPoint(0)) if is_per_tensor else None


def _facts(model: Any) -> lar.ModelFacts:
    graphs = _items(model, "Subgraphs")
    # The weights of a large model lie behind the flatbuffer, and have a size in place of data.
    sizes = [buffer.DataLength() or buffer.Size() for buffer in _items(model, "Buffers")]
    tensors = (tensor for graph in graphs for tensor in _items(graph, "Tensors"))
    weights = {tensor.Buffer(): tensor for tensor in tensors if tensor.Buffer() and sizes[tensor.Buffer()]}
    return lar.ModelFacts(
        producer=_decoded(model.Description()),
        nodes=sum(graph.OperatorsLength() for graph in graphs),
        parameters=sum(math.prod(_items(tensor, "Shape")) for tensor in weights.values()),
        parameter_bytes=sum(sizes[buffer] for buffer in weights),
        is_random=any(code.BuiltinCode() in RANDOM_OPS for code in _items(model, "OperatorCodes")),
    )


def _dtype(tensor: Any) -> DType | None:
    return DTYPES.get(TYPE_NAMES.get(tensor.Type(), ""))


def _items(table: Any, vector: str) -> list[Any]:
    return list(map(getattr(table, vector), range(getattr(table, f"{vector}Length")())))


def _decoded(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
