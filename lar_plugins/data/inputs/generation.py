"""Generating the inputs that the user did not give."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lar import UsageError, text
from lar.tensors import Port, Value, random_tensor
from lar_plugins.data.inputs.recipes import Recipe

MAX_BYTES = 8 * 10**9


def check_size(shapes: Mapping[Port, tuple[int, ...]]) -> None:
    sizes = {port: math.prod(shape) * port.dtype.bits // 8 for port, shape in shapes.items() if port.dtype}
    if sum(sizes.values()) > MAX_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise UsageError(
            f"the generated inputs would take more than the limit of {text.size(MAX_BYTES)}",
            f"The largest is {largest.name}: {largest.type_name} {text.shape(shapes[largest])}.",
        )


def generate(port: Port, shape: tuple[int, ...], recipe: Recipe, seed: int) -> Value:
    """A sequence gets one element, a map one entry, and an optional is present."""
    assert port.dtype
    # A stream for each name, so that giving one input does not change the others.
    rng = np.random.default_rng([seed, zlib.crc32(port.name.encode())])
    value: Any
    if recipe.counts_up and shape:
        steps = np.minimum(np.arange(shape[-1]) + recipe.low, recipe.high)
        value = np.broadcast_to(steps, shape).astype(port.dtype.numpy, order="C")
    else:
        value = random_tensor(rng, port.dtype, shape, recipe.low, recipe.high)
    if recipe.role == "a shape" and value.ndim == 1 and value.size > 1:
        value[-1] = -1  # {1,...,1,-1} fits any tensor.
    for container in reversed(port.containers):
        if container == "sequence":
            value = [value]
        elif container == "map" and port.key:
            value = {random_tensor(rng, port.key, (), 0, 0).item(): value.flat[0:1].tolist()[0]}
    generated: Value = value
    return generated


def describe(port: Port, shape: tuple[int, ...], recipe: Recipe) -> str:
    assert port.dtype
    if port.dtype.kind == "string":
        values = "words"
    elif port.dtype.kind == "bool":
        values = "true and false" if recipe.low != recipe.high else f"all {str(bool(recipe.low)).lower()}"
    elif recipe.role == "a shape":
        values = "ones and a last -1" if math.prod(shape) > 1 else "1"
    elif recipe.counts_up:
        values = f"counting up from {recipe.low}"
    elif recipe.low == recipe.high:
        values = f"all {text.number(recipe.low)}"
    else:
        values = f"from {text.number(recipe.low)} to {text.number(recipe.high)}"
    return f"{port.type_name} {text.shape(shape)}, {values}" + (f" ({recipe.role})" if recipe.role else "")


def check_generable(ports: Sequence[Port]) -> None:
    for port in ports:
        if port.dtype is None or {"sparse", "opaque"} & set(port.containers):
            raise UsageError(f"lar cannot generate {port.name}, which takes {port}")
