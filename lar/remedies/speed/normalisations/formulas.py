"""A small algebra, in which every way to spell out a normalisation comes to the same formula.

A formula is a sum of products of symbols. It describes one row of a tensor, which is all that one reduction
sees. Multiplying out, and the linearity of the mean, turn `mean((x - mean(x))²)` into `mean(x²) - mean(x)²`.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

ROUNDING = 1e-6
"""Coefficients come from float32 constants, so those that differ by this share are equal."""
MAX_TERMS = 12


class BeyondTheAlgebra(Exception):
    """The result has no formula, and so is no part of a normalisation."""


class Symbol(NamedTuple):
    kind: str
    of: Hashable = None

    @property
    def varies(self) -> bool:
        """Whether it differs among the elements of a row."""
        return self.kind in ("x", "exp(x)", "weight")


Product: TypeAlias = frozenset[tuple[Symbol, float]]
"""Symbols with their exponents."""


@dataclass(frozen=True)
class Polynomial:
    terms: frozenset[tuple[Product, float]]
    """Products with their coefficients."""

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return summed([*self.terms, *other.terms])

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + other * number(-1)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        return summed((_times(p, q), a * b) for p, a in self.terms for q, b in other.terms)

    def __pow__(self, exponent: float) -> "Polynomial":
        if exponent in (1, 2):
            return self * self if exponent == 2 else self
        if any(each.varies for each in self.symbols):
            raise BeyondTheAlgebra
        if len(self.terms) == 1:
            [(product, coefficient)] = self.terms
            is_root = all(each.kind == "base" and power % 2 for each, power in product)
            if exponent == -1 or (is_root and coefficient > 0):  # The root of a square would lose its sign.
                raised = frozenset((each, power * exponent) for each, power in product)
                return summed([(raised, coefficient**exponent)])
        return symbol("base", self, exponent)

    @property
    def symbols(self) -> set[Symbol]:
        return {each for product, _ in self.terms for each, _ in product}

    def mean(self) -> "Polynomial":
        terms = []
        for product, coefficient in self.terms:
            varying = frozenset(factor for factor in product if factor[0].varies)
            average = frozenset([(Symbol("mean", varying), 1.0)] if varying else [])
            terms.append((_times(product - varying, average), coefficient))
        return summed(terms)

    def exp(self) -> "Polynomial":
        """Return the exponential of x, less something that the whole row shares."""
        shift = X - self
        if any(each.varies for each in shift.symbols):
            raise BeyondTheAlgebra
        return EXP_X * symbol("exp", shift, -1) if shift.terms else EXP_X

    def log(self) -> "Polynomial":
        """Return the logarithm of a product of exponentials and their sums."""
        if len(self.terms) != 1:
            raise BeyondTheAlgebra
        [(product, coefficient)] = self.terms
        if coefficient <= 0:
            raise BeyondTheAlgebra
        result = number(math.log(coefficient))
        for each, power in product:
            if each.kind == "exp(x)":
                result += X * number(power)
            elif isinstance(each.of, Polynomial) and each.kind == "exp":
                result += each.of * number(power)
            elif each.kind in ("mean", "count"):
                result += symbol("log", each) * number(power)
            else:
                raise BeyondTheAlgebra
        return result

    def coefficient_of(self, other: "Polynomial") -> float:
        """Return the coefficient of the one product that another formula consists of."""
        [(product, _)] = other.terms
        return dict(self.terms).get(product, 0)

    def equals(self, other: "Polynomial") -> bool:
        return not (self - other).terms


def summed(terms: Iterable[tuple[Product, float]]) -> Polynomial:
    totals: dict[Product, float] = {}
    for product, coefficient in terms:
        total = totals.get(product, 0) + coefficient
        if not math.isfinite(total):
            raise BeyondTheAlgebra
        totals[product] = total if abs(total) > ROUNDING * abs(coefficient) else 0
    kept = frozenset(term for term in totals.items() if term[1])
    if len(kept) > MAX_TERMS:
        raise BeyondTheAlgebra
    return Polynomial(kept)


def number(value: float) -> Polynomial:
    return summed([(frozenset(), value)])


def symbol(kind: str, of: Hashable = None, exponent: float = 1) -> Polynomial:
    return summed([(frozenset([(Symbol(kind, of), exponent)]), 1)])


def _times(first: Product, second: Product) -> Product:
    exponents = dict(first)
    for each, exponent in second:
        exponents[each] = exponents.get(each, 0) + exponent
    return frozenset(factor for factor in exponents.items() if factor[1])


X, EXP_X, ONE = symbol("x"), symbol("exp(x)"), number(1)
MEAN_SQUARE = (X * X).mean()
VARIANCE = MEAN_SQUARE - X.mean() ** 2
