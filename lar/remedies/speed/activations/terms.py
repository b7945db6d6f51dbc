"""Element-wise formulas in one variable, which numpy can evaluate."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np

from lar.tensors import Array

Operand: TypeAlias = "Term | float | Array"


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _erf(x: Array) -> Array:
    return np.array(list(map(math.erf, x.ravel().tolist()))).reshape(x.shape)


def _gelu(x: Array, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2
    return x * (1 + _erf(x / math.sqrt(2))) / 2


def _elu(x: Array, alpha: float = 1.0) -> Array:
    return np.where(x < 0, alpha * np.expm1(x), x)


# Operators such as Equal, Floor and Sin are absent, as samples cannot tell what they compute in between.
FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda truth, **_: truth,
    "Clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "Div": np.divide,
    "Elu": _elu,
    "Erf": _erf,
    "Exp": np.exp,
    "Gelu": _gelu,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Max": lambda *operands: reduce(np.maximum, operands),
    "Min": lambda *operands: reduce(np.minimum, operands),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "PRelu": lambda x, slope: np.where(x < 0, slope * x, x),
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * _elu(x, alpha),
    "Sigmoid": _sigmoid,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Sum": lambda *operands: reduce(np.add, operands),
    "Tanh": np.tanh,
    "Where": lambda truth, then, otherwise: np.where(truth != 0, then, otherwise),
}


@dataclass(frozen=True, eq=False)
class Term:
    """An operator with its operands, which are terms or constants. `X` is the variable."""

    op_type: str
    operands: tuple[Operand, ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def __add__(self, other: Operand) -> "Term":
        return term("Add", self, other)

    def __sub__(self, other: Operand) -> "Term":
        return term("Sub", self, other)

    def __mul__(self, other: Operand) -> "Term":
        return term("Mul", self, other)

    def __truediv__(self, other: Operand) -> "Term":
        return term("Div", self, other)

    def __call__(self, points: Array) -> Array:
        return self.trace(points)[self]

    @property
    def variables(self) -> list["Term"]:
        return [operand for operand in self.operands if isinstance(operand, Term)]

    @cached_property
    def steps(self) -> list["Term"]:
        """The terms that it is made of, each once and after its operands, with itself last."""
        earlier = dict.fromkeys(step for operand in self.variables for step in operand.steps)
        return [*earlier, self] if self.operands else []

    @cached_property
    def spelling(self) -> str:
        """A digest that two terms share if they differ at most in the order of a sum or a product."""
        parts = [
            each.spelling if isinstance(each, Term) else np.asarray(each, np.float32).tobytes().hex()
            for each in self.operands
        ]
        if self.op_type in ("Add", "Mul"):
            parts.sort()
        return hashlib.sha256(repr((self.op_type, parts, self.attributes)).encode()).hexdigest()

    def trace(self, points: Array) -> dict["Term", Array]:
        """Return the values of each step at these points, in their precision. Truths are 0 and 1."""
        values = {X: points}
        with np.errstate(all="ignore"):
            for step in self.steps:
                operands = [values[each] if isinstance(each, Term) else each for each in step.operands]
                values[step] = np.asarray(FUNCTIONS[step.op_type](*operands, **step.attributes), points.dtype)
        return values


X = Term("X")


def term(op_type: str, *operands: Operand, **attributes: Any) -> Term:
    return Term(op_type, operands, attributes)
