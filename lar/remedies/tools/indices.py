"""The operands that hold axes, sizes and bounds."""

import numpy as np

from lar.tensors import Array

END = np.iinfo(np.int64).max
"""The end of a Slice that takes all the rest."""
LEAST_END = np.iinfo(np.int32).max
"""Any end from this one on means the same. TensorFlow's exporter writes this one."""


def integers(*values: int) -> Array:
    return np.array(values, np.int64)
