"""Recipes for an input's values, and choosing among those that operators and names ask for."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

from lar.tensors import Array, DType, Port
from lar.version import INPUTS_VERSION

# Positive and away from zero, so that generated values alone break no Sqrt, Log or Div.
FLOATS = (0.1, 1.0)


class Recipe(NamedTuple):
    """Uniform values from `low` to `high`, unless a later field says otherwise."""

    low: float = 0
    high: float = 0
    role: str = ""
    """What the values are taken for, to tell the user."""
    counts_up: bool = False
    """Whether the values count up from `low` along the last axis, and not past `high`."""
    delays: Sequence[int] = ()
    """For each row, the places that it has before it starts to count."""
    exactly: Sequence[float] = ()
    """The values along the last axis."""
    choices: Sequence[Any] = ()
    """The values to draw from."""
    column: int | None = None
    """The one place along the last axis that it is for."""


def constant(value: float, role: str = "") -> Recipe:
    return Recipe(value, value, role)


class Rank(IntEnum):
    """The order in which needs win: of several, the first is met.

    Reordering would change the values of a seed.
    """

    CACHE = auto()
    MASK = auto()
    INDEX = auto()
    SHAPE = auto()
    AXES = auto()
    LAST_PLACE = auto()
    STEPS = auto()
    LENGTH = auto()
    SIZE = auto()
    DIVISOR = auto()
    COMPARED = auto()
    IMAGE_SIZE = auto()
    TYPE = auto()


class ValueNeed(NamedTuple):
    """What an operator, or the input's name, asks of an input."""

    recipe: Recipe | None = None
    rank: Rank = Rank.TYPE
    least: float = -math.inf
    greatest: float = math.inf
    """The two bounds hold whichever recipe is chosen."""
    accepts: Callable[[Array], Any] | None = None
    """A test of drawn values.

    A recipe that has one does not compete, but replaces the values that the test refuses.
    """


class Subject(NamedTuple):
    """The input to be generated, among the others."""

    port: Port
    shapes: Mapping[Port, tuple[int, ...]]
    """The shape of every input."""
    sizes: Mapping[str, int]
    """The sizes of the free dimensions."""
    past: int | None = None
    """The number of tokens in the cache, if the model has one that grows."""
    new: int = 1
    """The number of tokens that are added to the cache."""
    delays: Sequence[int] = ()
    """For each row of a decoder's given mask, the padding on its left."""
    version: int = INPUTS_VERSION

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes[self.port]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def kind(self) -> str:
        return self.port.dtype.kind if self.port.dtype else ""


def fits(recipe: Recipe, dtype: DType, shape: tuple[int, ...]) -> bool:
    """Return whether a recipe's values suit this type and shape.

    An operator may see the input in another type or shape, or joined with other values.
    """
    listed = recipe.choices or recipe.exactly or (recipe.low, recipe.high)
    if any(isinstance(each, str) != (dtype.kind == "string") for each in listed):
        return False
    if recipe.exactly and len(recipe.exactly) != math.prod(shape):
        return False
    if dtype.kind in ("integer", "float", "bool"):
        least, greatest = dtype.limits
        return all(least <= each <= greatest and (dtype.kind == "float" or each % 1 == 0) for each in listed)
    return dtype.kind == "string"


def type_recipe(subject: Subject, *, is_closed: bool) -> Recipe:
    """Return the values for an input of which nothing is asked."""
    dtype = subject.port.dtype
    assert dtype
    if dtype.kind == "bool":
        return constant(1) if subject.elements == 1 else Recipe(0, 1)
    if dtype.kind != "integer":
        return Recipe(*FLOATS)
    # In a closed graph any integer may be an index, and 0 is the only one that every table has.
    return Recipe(*dtype.limits) if dtype.bits <= 8 else Recipe(0, 0 if is_closed else 1)


def choose_recipe(port: Port, needs: Iterable[ValueNeed]) -> Recipe:
    """Return the recipe of the first rank and, within that, the narrowest, cut to all the bounds."""
    needs = [need for need in needs if not need.accepts]
    offers = [(need.rank, need.recipe.high, need.recipe) for need in needs if need.recipe]
    recipe = min(offers, key=lambda offer: offer[:2])[2]
    if not (port.dtype and port.dtype.kind == "integer"):
        return recipe
    high = min(recipe.high, port.dtype.limits[1], *(need.greatest for need in needs))
    return recipe._replace(low=min(max(recipe.low, *(need.least for need in needs)), high), high=high)
