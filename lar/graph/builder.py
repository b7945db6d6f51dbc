"""Adding nodes to a graph."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import onnx

from lar.graph.structure import Tensor
from lar.tensors import DTYPES

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual")
_COUNTS = ("ArgMax", "ArgMin", "NonZero", "Shape", "Size")
_RESULT_TYPES = dict.fromkeys(_COMPARISONS, "bool") | dict.fromkeys(_COUNTS, "int64")


class Ref(NamedTuple):
    """A value in the graph being built."""

    name: str
    dtype: str


class Builder:
    """Appends nodes to one scope. The model's opset is `opset`, which is at least 8."""

    def __init__(self, graph: onnx.GraphProto, opset: int, names: Iterator[str]) -> None:
        self.opset = opset
        self._graph, self._names = graph, names
        self._constants: dict[tuple[str, tuple[int, ...], bytes], Ref] = {}
        self._flat: dict[Tensor, Ref] = {}

    def __call__(self, op_type: str, *inputs: Ref, **attributes: Any) -> Ref:
        """Add an operator with one output. It has its data's type, unless it counts or compares."""
        typed = inputs[-1] if op_type == "Where" else inputs[0]
        dtype = self.result_dtype(op_type, typed.dtype)
        result = self.fresh(dtype)
        node = self._graph.node.add(op_type=op_type, input=[ref.name for ref in inputs], output=[result.name])
        for name, value in attributes.items():
            node.attribute.append(onnx.helper.make_attribute(name, value))
        return result

    @staticmethod
    def result_dtype(op_type: str, data: str) -> str:
        return _RESULT_TYPES.get(op_type, data)

    def fresh(self, dtype: str) -> Ref:
        return Ref(next(self._names), dtype)

    def constant(self, values: Any, dtype: str = "float64") -> Ref:
        array = np.asarray(values, dtype)
        identity = (dtype, array.shape, array.tobytes())
        if identity not in self._constants:
            self._constants[identity] = ref = self.fresh(dtype)
            self._graph.initializer.append(onnx.numpy_helper.from_array(array, ref.name))
        return self._constants[identity]

    def cast(self, value: Ref, dtype: str) -> Ref:
        if value.dtype == dtype:
            return value
        return self("Cast", value, to=DTYPES[dtype].code)._replace(dtype=dtype)

    def vector(self, value: Ref) -> Ref:
        """Return the value's elements along one axis. This copies nothing."""
        return self("Reshape", value, self.constant([-1], "int64"))

    def concat(self, vectors: Sequence[Ref]) -> Ref:
        """Join vectors of any numeric types into one of float64."""
        runs = (list(run) for _, run in groupby(vectors, key=lambda ref: ref.dtype))
        joined = [self.cast(self._join(run), "float64") for run in runs]
        return self._join(joined)

    def ref(self, tensor: Tensor) -> Ref:
        assert tensor.dtype
        return Ref(tensor.key, tensor.dtype.name)

    def widened(self, tensor: Tensor) -> Ref:
        """Return a numeric tensor as float32, or as float64 where float32 is too narrow."""
        assert tensor.dtype
        is_narrow = tensor.dtype.bits <= 16 or tensor.dtype.name == "float32"
        return self.cast(self.ref(tensor), "float32" if is_narrow else "float64")

    def flat(self, tensor: Tensor) -> Ref:
        """Return the widened tensor's elements as a vector."""
        if tensor not in self._flat:
            self._flat[tensor] = self.vector(self.widened(tensor))
        return self._flat[tensor]

    def reduce(self, op_type: str, value: Ref, axis: int) -> Ref:
        """Reduce one axis away, in whichever way the opset spells that."""
        if self.opset >= (13 if op_type == "ReduceSum" else 18):
            return self(op_type, value, self.constant([axis], "int64"), keepdims=0)
        return self(op_type, value, axes=[axis], keepdims=0)

    def _join(self, vectors: Sequence[Ref]) -> Ref:
        return vectors[0] if len(vectors) == 1 else self("Concat", *vectors, axis=0)
