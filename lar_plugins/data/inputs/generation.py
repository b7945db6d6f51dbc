"""Drawing an input's values by its recipes, and saying what they are."""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lar import UsageError, text
from lar.tensors import Array, DType, Port, Value, random_tensor
from lar_plugins.data.inputs.recipes import Recipe, ValueNeed, fits

MAX_BYTES = 8 * 10**9
VALUES_SHOWN = 6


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
    if recipe.exactly:
        return np.resize(recipe.exactly, shape).astype(dtype.numpy)
    if recipe.counts_up:
        steps = np.arange(shape[-1] if shape else 1) + recipe.low
        if recipe.delays:
            steps = np.maximum(steps - np.array(recipe.delays)[:, None], 0)
        steps = np.minimum(steps, min(recipe.high, np.iinfo(np.int64).max))
        return np.broadcast_to(steps if shape else steps[0], shape).astype(dtype.numpy, order="C")
    return random_tensor(rng, dtype, shape, recipe.low, recipe.high)
