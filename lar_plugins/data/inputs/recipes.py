"""Recipes for an input's values: choosing one, drawing by it, and saying what was drawn."""

import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from lar import UsageError, text
from lar.tensors import Array, DType, Port, Value, random_tensor
from lar.version import INPUTS_VERSION

# Positive and away from zero, so that generated values alone break no Sqrt, Log or Div.
FLOATS = (0.1, 1.0)
MAX_BYTES = 8 * 10**9
VALUES_SHOWN = 6
PICTURE, VOICE, TEXT = "a picture of text and shapes", "a voice", "the bytes of a text"
MASK, HIDING_MASK, REGION = "a mask", "a mask of what to hide", "a mask of scattered places"
INDICES = "indices"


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
    axis: int | None = None
    """If it is set, the values form what `role` says, with a picture's channels or the time on this axis."""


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

    def type_recipe(self, *, is_closed: bool) -> Recipe:
        """Return the values for an input of which nothing is asked."""
        dtype = self.port.dtype
        assert dtype
        if dtype.kind == "bool":
            return constant(1) if self.elements == 1 else Recipe(0, 1)
        if dtype.kind != "integer":
            return Recipe(*FLOATS)
        # In a closed graph any integer may be an index, and 0 is the only one that every table has.
        return Recipe(*dtype.limits) if dtype.bits <= 8 else Recipe(0, 0 if is_closed else 1)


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


def choose_recipe(port: Port, needs: Iterable[ValueNeed]) -> Recipe:
    """Return the recipe of the first rank and, within that, the narrowest, cut to all the bounds."""
    needs = [need for need in needs if not need.accepts]
    offers = [(need.rank, need.recipe.high, need.recipe) for need in needs if need.recipe]
    recipe = min(offers, key=lambda offer: offer[:2])[2]
    if not (port.dtype and port.dtype.kind == "integer"):
        return recipe
    high = min(recipe.high, port.dtype.limits[1], *(need.greatest for need in needs))
    return recipe._replace(low=min(max(recipe.low, *(need.least for need in needs)), high), high=high)


class Generated(NamedTuple):
    value: Value
    recipes: Sequence[Recipe]
    """The recipe of the whole input, and then those of single columns."""


def check_size(shapes: Mapping[Port, tuple[int, ...]]) -> None:
    sizes = {port: math.prod(shape) * port.dtype.bits // 8 for port, shape in shapes.items() if port.dtype}
    if sum(sizes.values()) > MAX_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise UsageError(
            f"the generated inputs would take more than the limit of {text.size(MAX_BYTES)}",
            f"The largest is {largest.name}: {largest.type_name} {text.shape(shapes[largest])}.",
        )


def check_generable(ports: Sequence[Port]) -> None:
    for port in ports:
        if port.dtype is None or {"sparse", "opaque"} & set(port.containers):
            raise UsageError(f"lar cannot generate {port.name}, which takes {port}")


def generate(
    port: Port, shape: tuple[int, ...], recipe: Recipe, seed: int, needs: Iterable[ValueNeed] = ()
) -> Generated:
    """Draw an input's values. A sequence gets one element, a map one entry, and an optional is present."""
    assert port.dtype
    # A stream for each name, so that giving one input does not change the others.
    rng = np.random.default_rng([seed, zlib.crc32(port.name.encode())])
    values, recipes = _draw(rng, port.dtype, shape, recipe), {None: recipe}
    corrections = [(need.accepts, need.recipe) for need in needs if need.accepts and need.recipe]
    corrected: dict[int | None, Recipe] = {}
    for accepts, other in corrections if not port.key else ():
        width = shape[1] if len(shape) == 2 else 1
        is_column = other.column is not None and width > 1 and -width <= other.column < width
        column, part = (other.column, values[:, other.column]) if is_column else (None, values)
        if column not in corrected and fits(other, port.dtype, part.shape) and not accepts(part):
            part[...], corrected[column] = _draw(rng, port.dtype, part.shape, other), other

    value: Any = values
    for container in reversed(port.containers):
        if container == "sequence":
            value = [value]
        elif container == "map" and port.key:
            key = random_tensor(rng, port.key, (), 0, 0).item()
            keys = next((other.choices for accepts, other in corrections if other.choices), [key])
            value = {key if key in keys else keys[0]: value.flat[0:1].tolist()[0]}
    return Generated(value, list((recipes | corrected).values()))


def describe(port: Port, shape: tuple[int, ...], recipes: Sequence[Recipe]) -> str:
    assert port.dtype
    recipe, *columns = recipes
    if listed := recipe.choices or recipe.exactly:
        spelt = [repr(each) if isinstance(each, str) else text.number(each) for each in listed]
        values = text.listing(spelt, VALUES_SHOWN)
        values = f"[{values}]" if recipe.exactly else f"from {values}" if listed[1:] else values
    elif port.dtype.kind == "string":
        values = "words"
    elif port.dtype.kind == "bool":
        values = "true and false" if recipe.low != recipe.high else f"all {str(bool(recipe.low)).lower()}"
    elif recipe.counts_up:
        values = f"counting up from {recipe.low}"
    elif recipe.low == recipe.high:
        values = f"all {text.number(recipe.low)}"
    else:
        values = f"from {text.number(recipe.low)} to {text.number(recipe.high)}"
    values += f" ({recipe.role})" if recipe.role else ""
    if columns:
        values += f", with {columns[0].role} in {text.count(len(columns), 'column')}"
    return f"{port.type_name} {text.shape(shape)}, {values}"


def _draw(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], recipe: Recipe) -> Array:
    if recipe.choices:
        drawn = rng.integers(len(recipe.choices), size=math.prod(shape))
        return np.array(recipe.choices, dtype.numpy)[drawn].reshape(shape)
    if recipe.axis is not None and 0 not in shape:
        from lar_plugins.data.inputs import patterns

        if recipe.role == TEXT:
            return patterns.texts(rng, shape).astype(dtype.numpy)
        draw = patterns.pictures if recipe.role == PICTURE else patterns.voices
        shares = draw(rng, shape, recipe.axis)
        return np.ascontiguousarray(shares * recipe.high + (1 - shares) * recipe.low, dtype.numpy)
    if recipe.exactly:
        return np.resize(recipe.exactly, shape).astype(dtype.numpy)
    if recipe.counts_up:
        steps = np.arange(shape[-1] if shape else 1) + recipe.low
        if recipe.delays:
            steps = np.maximum(steps - np.array(recipe.delays)[:, None], 0)
        steps = np.minimum(steps, min(recipe.high, np.iinfo(np.int64).max))
        return np.broadcast_to(steps if shape else steps[0], shape).astype(dtype.numpy, order="C")
    if recipe.role in (INDICES, REGION) and dtype.kind == "float":
        return rng.integers(int(recipe.low), int(recipe.high), shape, endpoint=True).astype(dtype.numpy)
    return random_tensor(rng, dtype, shape, recipe.low, recipe.high)
