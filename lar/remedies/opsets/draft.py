"""One node on its way to another opset."""

import copy
from typing import Any

import numpy as np
import onnx

from lar.errors import ModelError
from lar.graph.names import FreshNames
from lar.graph.protos import dims_of
from lar.remedies.tools.scopes import BodyScope, label


class Inconvertible(ModelError):
    """A node has no equivalent in another opset that lar knows of."""


class NodeDraft:
    """A copy of a node, with the nodes that its conversion puts round it. Those are of the opset `target`."""

    def __init__(self, node: onnx.NodeProto, target: int, scope: BodyScope, names: FreshNames) -> None:
        self.node, self.target, self.scope, self.names = copy.deepcopy(node), target, scope, names
        self.original = node
        self.before: list[onnx.NodeProto] = []
        self.after: list[onnx.NodeProto] = []
        self._constants: dict[str, Any] = {}

    @property
    def nodes(self) -> list[onnx.NodeProto]:
        return [*self.before, self.node, *self.after]

    def refusal(self, reason: str) -> Inconvertible:
        subject = f"{label(self.original)} ({self.original.op_type})"
        return Inconvertible(f"{subject} cannot be written in opset {self.target}: {reason}")

    def get(self, name: str, default: Any = None) -> Any:
        """Return an attribute's value."""
        for attribute in self.node.attribute:
            if attribute.name == name and attribute.ref_attr_name:
                raise self.refusal(f"its {name} is an attribute of its function")
            if attribute.name == name:
                return onnx.helper.get_attribute_value(attribute)
        return default

    def pop(self, name: str, default: Any = None) -> Any:
        value = self.get(name, default)
        for index in reversed(range(len(self.node.attribute))):
            if self.node.attribute[index].name == name:
                del self.node.attribute[index]
        return value

    def set(self, **attributes: Any) -> None:
        for name, value in attributes.items():
            self.pop(name)
            self.node.attribute.append(onnx.helper.make_attribute(name, value))

    def become(self, op_type: str, *inputs: str, **attributes: Any) -> None:
        """Make it a node of another operator, with the same name and outputs."""
        self.node.op_type, self.node.input[:] = op_type, inputs
        del self.node.attribute[:]
        self.set(**attributes)

    def set_input(self, index: int, name: str) -> None:
        self.node.input.extend([""] * (index + 1 - len(self.node.input)))
        self.node.input[index] = name

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node before it, and return that node's output."""
        output = self.names(f"{next(filter(None, self.original.output), '')}_{op_type}")
        name = self.names(f"{self.node.name}__{op_type}") if self.node.name else None
        self.before.append(onnx.helper.make_node(op_type, inputs, [output], name, **attributes))
        return output

    def follow_with(self, op_type: str, *inputs: str, result: int = 0, **attributes: Any) -> None:
        """Pass a result through a further node, which then has the output's name."""
        output = self.node.output[result]
        own = self.node.output[result] = self.names(f"{output}_{self.node.op_type}")
        name = self.names(f"{self.node.name}__{op_type}") if self.node.name else None
        self.after.insert(0, onnx.helper.make_node(op_type, [own, *inputs], [output], name, **attributes))

    def dims(self, index: int) -> Any:
        """Return the dimensions of an input, or None if it is absent or its rank is not known."""
        return dims_of(self.scope.types.get(self.node.input[index])) if self.node.input[index:] else None

    def dtype(self, index: int) -> np.dtype[Any]:
        if not (code := self.scope.element_type(self.node.input[index])):
            raise self.refusal("the type of its input is not known")
        return onnx.helper.tensor_dtype_to_np_dtype(code)

    def constant(self, values: Any, dtype: Any = np.int64) -> str:
        array = np.asarray(values, dtype)
        name = self.add("Constant", value=onnx.numpy_helper.from_array(array))
        self._constants[name] = array
        return name

    def like_input(self, values: Any) -> str:
        """Return a constant of the first input's type."""
        if code := self.scope.element_type(self.original.input[0]):
            with np.errstate(over="ignore"):
                return self.constant(values, onnx.helper.tensor_dtype_to_np_dtype(code))
        if self.target < 15:
            raise self.refusal("the type of its input is not known")
        return self.add("CastLike", self.constant(values, np.float32), self.original.input[0])

    def values_of(self, name: str) -> Any:
        """Return the values of a constant, or None."""
        return self._constants[name] if name in self._constants else self.scope.constant(name)

    def unsqueezed(self, name: str, count: int) -> str:
        """Return a value with so many further axes at its end."""
        rank = self.scope.rank(name)
        assert rank is not None
        axes = list(range(rank, rank + count))
        if self.target < 13:
            return self.add("Unsqueeze", name, axes=axes)
        return self.add("Unsqueeze", name, self.constant(axes))
