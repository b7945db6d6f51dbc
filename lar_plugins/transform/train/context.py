"""The `Backward` that a rule is given."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lar.graph import Backward, Node, Operand, Ref
from lar.tensors import Array, Dim
from lar_plugins.transform.train.shapes import Dims
from lar_plugins.transform.train.tape import Tape
from lar_plugins.transform.train.weights import read_value


class NodeContext(Backward):
    def __init__(
        self,
        tape: Tape,
        node: Node,
        grads: Mapping[str, Ref],
        dims: Mapping[str, Dims],
        trained: Collection[str],
    ) -> None:
        self.node, self._tape, self._dims, self._trained = node, tape, dims, trained
        self._tensors = node.scope.graph.tensors
        self._shapes: dict[tuple[str, int, int | None], Ref] = {}
        self.inputs, self.outputs = (
            [self._ref(key) for key in keys] for keys in (node.proto.input, node.proto.output)
        )
        self.grads = [
            grads.get(output.name) or (self._zeros(output) if output.dtype else output)
            for output in self.outputs
        ]

    def several(self, count: int, op_type: str, *inputs: Operand, **attributes: Any) -> list[Ref]:
        return self._tape.several(count, op_type, *inputs, **attributes)

    def constant(self, values: Any, dtype: str) -> Ref:
        return self._tape.constant(values, dtype)

    def cast(self, value: Ref, dtype: str) -> Ref:
        return self._tape.cast(value, dtype)

    def known(self, value: Ref) -> Array | None:
        tensor = self._tensors.get(value.name)
        if tensor is None:
            return self._tape.known(value)
        # A weight that is listed as an input may be given another value.
        is_input = any(info.name == tensor.key for info in tensor.scope.proto.input)
        is_constant = tensor.is_fixed and not is_input and tensor.key not in self._trained
        return read_value(tensor) if is_constant else None

    def dims(self, value: Ref) -> Dims:
        return self._dims[value.name]

    def shape(self, value: Ref, start: int = 0, end: int | None = None) -> Ref:
        dims = self._dims.get(value.name)
        if dims is not None and all(isinstance(dim, int) for dim in dims[start:end]):
            return self.constant(dims[start:end], "int64")
        if (key := (value.name, start, end)) not in self._shapes:
            self._shapes[key] = self("Shape", value, start=start or None, end=end)
        return self._shapes[key]

    def unbroadcast(self, grad: Ref, like: Ref, dims: Sequence[Dim] | None = None) -> Ref:
        have, want = self.dims(self.outputs[0]) if dims is None else dims, self.dims(like)
        extra = len(have) - len(want)
        axes, is_certain = list(range(extra)), True
        for axis, dim in enumerate(want, extra):
            if dim == 1 and have[axis] != 1:
                axes.append(axis)
            elif not (isinstance(dim, int) or have[axis] == 1 or (dim is not None and dim == have[axis])):
                is_certain = False
        if not is_certain:
            # Only the run shows whether a free dimension is 1, and was broadcast.
            padded = self("Concat", [1] * extra, self.shape(like), axis=0) if extra else self.shape(like)
            is_spread = self("Less", padded, self("Shape", grad))
            spread = self("Reshape", self("NonZero", is_spread), [-1])
            grad = self("ReduceSum", grad, spread, noop_with_empty_axes=1)
            return self("Reshape", grad, self.shape(like), allowzero=1)
        if len(axes) == extra:
            return self("ReduceSum", grad, axes, keepdims=0) if axes else grad
        grad = self("ReduceSum", grad, axes)
        return self("Squeeze", grad, axes[:extra]) if extra else grad

    def _ref(self, key: str) -> Ref:
        dtype = self._tensors[key].dtype if key else None
        return Ref(key, dtype.name if dtype else "")

    def _zeros(self, like: Ref) -> Ref:
        return self("Expand", self.constant(0, like.dtype), self.shape(like))
