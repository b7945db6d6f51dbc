"""What an output is for, as far as its name and its shape tell."""

from collections.abc import Mapping

import numpy as np

from lar.inputs import names
from lar.tensors import Value


def is_cache(name: str) -> bool:
    """Return whether an output is a cache. Gates may leave one out, so `cached_logits` must not count."""
    return names.is_cache(name) and not names.is_scores(name)


def looks_like_scores(name: str, rank: int | None) -> bool:
    """Return whether users would want to see its agreement. This decides what is shown, and no verdict."""
    return not (is_cache(name) or names.is_features(name)) and (names.is_scores(name) or rank == 2)


def are_all_scores(outputs: Mapping[str, Value]) -> bool:
    """Return whether the names and the shapes of all outputs but a cache are those of scores for classes."""
    own = {name: value for name, value in outputs.items() if not is_cache(name)}
    return bool(own) and all(
        isinstance(value, np.ndarray) and value.shape[-1:] > (1,) and looks_like_scores(name, None)
        for name, value in own.items()
    )
