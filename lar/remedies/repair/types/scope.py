"""A graph or a function that is written anew, node by node, with the element type of each tensor."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from lar.engine.schemas import Formal, Formals, formals_of
from lar.graph.protos import INFERENCE_ERRORS, Body
from lar.graph.weights import read_chunks
from lar.remedies.repair.types.ladder import sole_type
from lar.tensors import DTYPES, Array, DType

Types = Sequence[DType | None]


def declared_type(info: onnx.ValueInfoProto) -> DType | None:
    return DTYPES.get(info.type.tensor_type.elem_type)


def formal_at(formals: Sequence[Formal], position: int) -> Formal:
    return formals[min(position, len(formals) - 1)]


class TypedScope:
    """It knows no type of a sequence, a map or an optional."""

    def __init__(
        self, body: Body, opsets: Mapping[str, int], fresh: Callable[[str], str], outer: "TypedScope | None"
    ) -> None:
        self.body, self.opsets, self.fresh = body, opsets, fresh
        self.types: ChainMap[str, DType | None] = outer.types.new_child() if outer else ChainMap()
        self.makers: ChainMap[str, onnx.NodeProto] = outer.makers.new_child() if outer else ChainMap()
        self.versions: ChainMap[tuple[str, DType], str] = outer.versions.new_child() if outer else ChainMap()
        """The name under which a tensor is at hand in another type."""
        self._stored: ChainMap[str, onnx.TensorProto] = outer._stored.new_child() if outer else ChainMap()
        self.written: list[onnx.NodeProto] = []
        self.notes: dict[str, list[onnx.ValueInfoProto]] = defaultdict(list)
        is_graph = isinstance(body, onnx.GraphProto)
        ports = (*body.input, *body.output) if isinstance(body, onnx.GraphProto) else ()
        for info in (*body.value_info, *ports):
            self.notes[info.name].append(info)
        for stored in body.initializer if is_graph else ():  # type: ignore[union-attr]
            self.types[stored.name], self._stored[stored.name] = DTYPES.get(stored.data_type), stored

    def noted(self, name: str) -> DType | None:
        """Return the type that the file declares for a tensor."""
        return next(filter(None, map(declared_type, reversed(self.notes.get(name, ())))), None)

    def constant(self, name: str) -> Array | None:
        """Return the elements of a weight or a constant."""
        stored = self._stored.get(name)
        if (maker := self.makers.get(name)) and maker.op_type == "Constant" and maker.attribute:
            value = helper.get_attribute_value(maker.attribute[0])
            if not isinstance(value, onnx.TensorProto):
                return np.ravel(value) if isinstance(value, int | float | list) else None
            stored = value
        return None if stored is None else np.concatenate([*read_chunks(stored, Path())] or [np.zeros(0)])

    def formals(self, node: onnx.NodeProto) -> Formals | None:
        return formals_of(node.domain, node.op_type, self.opsets.get(node.domain, 1))

    def read_as(self, name: str, dtype: DType) -> str:
        """Return the name of a tensor in this type, and add the Cast to it if there is none yet."""
        if self.types.get(name) == dtype:
            return name
        if (name, dtype) not in self.versions:
            self.versions[name, dtype] = self.cast(name, self.fresh(f"{name}_{dtype.name}"), dtype)
        return self.versions[name, dtype]

    def cast(self, source: str, result: str, dtype: DType) -> str:
        self.add(helper.make_node("Cast", [source], [result], self.fresh(f"{result}__Cast"), to=dtype.code))
        return result

    def make(self, op_type: str, *inputs: str, near: str, **attributes: Any) -> str:
        """Add a node whose names follow that of another tensor, and return its result."""
        result = self.fresh(f"{near}__{op_type}_output")
        self.add(helper.make_node(op_type, inputs, [result], self.fresh(f"{near}__{op_type}"), **attributes))
        return result

    def add(self, node: onnx.NodeProto, types: Types | None = None) -> None:
        self.written.append(node)
        for name, dtype in zip(node.output, types or self.result_types(node), strict=False):
            if name:  # An output that is left out must lend no type to an input that is.
                self.types[name], self.makers[name] = dtype, node

    def result_types(self, node: onnx.NodeProto) -> Types:
        """Return what a node computes from its inputs, or else what the file declares."""
        found: list[DType | None] = [None] * len(node.output)
        if (formals := self.formals(node)) and formals.outputs:
            inputs = enumerate(node.input if formals.inputs else ())
            bound = {formal_at(formals.inputs, n).type_variable: self.types.get(x) for n, x in inputs if x}
            outputs = [formal_at(formals.outputs, position) for position in range(len(node.output))]
            found = [sole_type(formal) or bound.get(formal.type_variable) for formal in outputs]
        inferred = self._inferred(node) if None in found else {}
        return [own or inferred.get(x) or self.noted(x) for own, x in zip(found, node.output, strict=True)]

    def _inferred(self, node: onnx.NodeProto) -> dict[str, DType | None]:
        """Return the types that a node's attributes settle, as those of a Cast or a Constant do."""
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            return {node.output[0]: DTYPES.get(node.attribute[0].t.data_type)}
        if node.op_type == "Cast" and not node.domain:
            target = next((each.i for each in node.attribute if each.name == "to"), 0)
            return {node.output[0]: DTYPES.get(target)}
        types = {name: self.types.get(name) for name in node.input if name}
        given = {
            name: helper.make_tensor_type_proto(dtype.code, None) for name, dtype in types.items() if dtype
        }
        with suppress(*INFERENCE_ERRORS, onnx.defs.SchemaError, KeyError):
            schema = onnx.defs.get_schema(node.op_type, self.opsets.get(node.domain, 1), node.domain)
            results = onnx.shape_inference.infer_node_outputs(schema, node, given)
            return {name: DTYPES.get(result.tensor_type.elem_type) for name, result in results.items()}
        return {}
