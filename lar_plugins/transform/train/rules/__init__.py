"""The built-in gradient rules. Importing a module enters its rules into the table."""

from lar_plugins.transform.train.rules import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    layout,
    normalization,
    products,
    reductions,
)
from lar_plugins.transform.train.rules.common import RULES

__all__ = ["RULES"]
