"""What a gradient rule is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lar.graph.builder import Ref
from lar.graph.structure import Node
from lar.tensors import Array, Dim

Operand: TypeAlias = Ref | float | list[int]
"""A number stands for a scalar of the type of the operator's data, and a list for a vector of int64."""
Gradients: TypeAlias = Sequence[Ref | None]
"""The gradient of each input of a node, in that input's shape and type, or None.

Nones at the end may be left out.
"""


class Backward(ABC):
    """One node on the way back from the loss. Nodes are in opset 18 or later, whatever the file's is.

    Operators that no wanted gradient needs are dropped, so a rule may compute all it can. For a node that
    it cannot differentiate, it raises NotImplementedError with the reason.
    """

    node: Node
    inputs: Sequence[Ref]
    outputs: Sequence[Ref]
    """An optional input or output that is left out has an empty name, or is past the end."""
    grads: Sequence[Ref]
    """The loss's gradient for each output: zeros where the loss does not depend on it."""

    @property
    def grad(self) -> Ref:
        """The gradient of the first output."""
        return self.grads[0]

    def has(self, position: int) -> bool:
        """Whether the node is given this input."""
        return position < len(self.inputs) and bool(self.inputs[position].name)

    def __call__(self, op_type: str, *inputs: Operand, **attributes: Any) -> Ref:
        """Add an operator with one output. One of another domain is written `com.microsoft.Gelu`."""
        return self.several(1, op_type, *inputs, **attributes)[0]

    @abstractmethod
    def several(self, count: int, op_type: str, *inputs: Operand, **attributes: Any) -> list[Ref]:
        """Add an operator with `count` outputs."""

    @abstractmethod
    def constant(self, values: Any, dtype: str) -> Ref: ...

    @abstractmethod
    def cast(self, value: Ref, dtype: str) -> Ref: ...

    @abstractmethod
    def known(self, value: Ref) -> Array | None:
        """Return the value's elements if it is a constant, or else None."""

    @abstractmethod
    def dims(self, value: Ref) -> tuple[Dim, ...]:
        """Return the dimensions of one of `inputs` or `outputs`.

        The rank is certain, and equal names mean equal sizes.
        """

    @abstractmethod
    def shape(self, value: Ref, start: int = 0, end: int | None = None) -> Ref:
        """Return a slice of any value's shape, as a vector of int64."""

    @abstractmethod
    def unbroadcast(self, grad: Ref, like: Ref, dims: Sequence[Dim] | None = None) -> Ref:
        """Sum `grad` down to the shape of the input `like`. It has `dims`, or else the first output's."""


GradientRule: TypeAlias = Callable[[Backward], Gradients]
