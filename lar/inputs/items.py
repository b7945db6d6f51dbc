"""The items of a batch: the dimensions that count them, and making generated ones unlike each other."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from lar.context.inputs import FreeDim
from lar.inputs import names
from lar.tensors import Value


def partner_groups(batch: Sequence[FreeDim], dims: Sequence[FreeDim]) -> list[list[FreeDim]]:
    """Return the groups of other inputs' dimensions that may have to equal the batch, as a state's does."""
    inputs = {name for dim in batch for name, _ in dim.places}
    by_axis: dict[int, list[FreeDim]] = {}
    for dim in dims:
        if inputs.isdisjoint(name for name, _ in dim.places) and not (dim.is_named and not dim.is_batch):
            by_axis.setdefault(dim.places[0][1], []).append(dim)
    return [*by_axis.values(), *(a + b for a, b in itertools.combinations(by_axis.values(), 2))]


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
