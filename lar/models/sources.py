"""What a model without an ONNX graph can offer of its inner tensors, so that `--compare` looks inside it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from lar.tensors import Array, Value


@runtime_checkable
class TensorSource(Protocol):
    """A `Model` that knows its inner tensors by the names that the ONNX model has for them."""

    def tensor_names(self) -> Collection[str]:
        """Return the names of the tensors that it offers."""

    def named_tensors(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        """Run on these inputs, and return a value for each of those names."""


@dataclass(frozen=True, eq=False)
class ModuleCall:
    """One call of a module, with copies of the tensors that went in and came out.

    Where two calls have the same tensor unchanged, give both the same array. That tells lar how they connect.
    """

    name: str
    """The module's name, as `named_modules()` spells it."""
    outputs: Sequence[Array]
    inputs: Sequence[Array] = ()
    """Without the inputs, a fault in the code before the module cannot be told from one in the module."""
    callers: Sequence[str] = ()
    """The names of the modules that were running round it, outermost first."""
    class_name: str | None = None
    source: str | None = None
    """The `file:line` of its code."""


@runtime_checkable
class ModuleSource(Protocol):
    """A `Model` that knows its inner tensors by module. lar finds the ONNX tensors that stand for them."""

    def module_calls(self, inputs: Mapping[str, Value]) -> Sequence[ModuleCall]:
        """Run on these inputs, and return each call of a module, in the order in which they ended."""
