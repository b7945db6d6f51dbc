"""Making the generated items of a batch unlike each other."""

from collections.abc import Mapping

import numpy as np

from lar.inputs import names
from lar.tensors import Value


def set_apart(inputs: Mapping[str, Value], axes: Mapping[str, int]) -> dict[str, Value]:
    """Return them with the items scaled apart, as like means and extremes would hide a statistic over all."""
    varied = dict(inputs)
    for name, axis in axes.items():
        varied[name] = values = np.array(inputs[name])
        if values.dtype.kind == "f" and values.size and not names.is_mask(name):
            least = values.min()
            for number, item in enumerate(np.split(values, values.shape[axis], axis)):
                item[...] = least + (item - least) * 0.5 ** (number % 3)
        elif values.ndim > 1 and not (names.is_mask(name) or names.is_ordered(name)):
            first, *others = np.moveaxis(values, axis, 0)
            for number, item in enumerate(others, 1):
                if np.array_equal(item, first):
                    item[...] = np.roll(first, number, 0)
    return varied


def with_own_extents(inputs: Mapping[str, Value], axes: Mapping[str, int]) -> dict[str, Value]:
    """Return them with a mask, a length and a state for each item, where all items have the same."""
    varied = dict(inputs)
    for name, axis in axes.items():
        varied[name] = values = np.array(inputs[name])
        items = np.moveaxis(values, axis, 0)
        if not values.size or values.dtype.kind not in "biuf" or np.any(items != items.flat[0]):
            continue
        if names.is_mask(name) and values.ndim > 1:
            other = 0 if values.flat[0] else -1e4 if values.dtype.kind == "f" else 1
            for number, item in enumerate(items):
                item[..., max(1, item.shape[-1] - number) :] = other
        elif names.is_length(name) and values.ndim == 1 and values.dtype.kind == "i":
            values[:] = np.maximum(values - np.arange(len(values)), np.minimum(values, 1))
        elif values.dtype.kind == "f" and not values.any():
            values[...] = np.random.default_rng(0).uniform(0, 0.5, values.shape)
    return varied
