"""Finding the tokens of a batch of texts among the inputs, and which of them are padding."""

import numpy as np

from lar.inputs import names
from lar.judging.clues import Background
from lar.judging.task import Values
from lar.tensors import Array

_LONGEST_SHOWN = 400


def token_ids(inputs: Values, shape: tuple[int, ...] | None = None) -> Array | None:
    """Return the input that holds the tokens, if there is one. With a `shape`, its name need not say so."""
    rows = {name: value for name, value in _rows(inputs, shape).items() if value.dtype.kind in "iu"}
    named = (value for name, value in rows.items() if names.is_token_ids(name))
    others = (value for name, value in rows.items() if shape and not names.is_mask(name))
    return next(named, next(others, None))


def real_tokens(inputs: Values, shape: tuple[int, ...]) -> Array:
    """Return which tokens are no padding. Without a mask of 0 and 1 in this shape, all are."""
    for name, value in _rows(inputs, shape).items():
        if names.is_mask(name) and np.isin(value, (0, 1)).all():
            is_real = np.asarray(value == (0 if names.marks_padding(name) else 1))
            # A mask that leaves nothing of a text means something else.
            return np.asarray(is_real | ~is_real.any(1, keepdims=True))
    return np.ones(shape, bool)


def has_pairs(inputs: Values) -> bool:
    """Return whether the tokens' types say that each item is two texts."""
    types = (value for name, value in _rows(inputs).items() if names.is_token_types(name) and value.size)
    return any((value[:, 0] == 0).all() and (value == 1).any() for value in types)


def text_of(about: Background, inputs: Values, row: int) -> dict[str, str]:
    """Return an exhibit's `text`, if the item is one and can be spelt."""
    if (ids := token_ids(inputs)) is None or row >= len(ids):
        return {}
    words = about.spell(ids[row][real_tokens(inputs, ids.shape)[row]].tolist())
    return {"text": words[:_LONGEST_SHOWN]} if words else {}


def _rows(inputs: Values, shape: tuple[int, ...] | None = None) -> dict[str, Array]:
    arrays = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    return {n: v for n, v in arrays.items() if v.ndim == 2 and v.dtype != object and shape in (None, v.shape)}
