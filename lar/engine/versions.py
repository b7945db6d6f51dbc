"""The engine's version, and the faults of older ones that lar works round."""

import onnxruntime as ort

from lar.engine.options import release_of

ENGINE_VERSION: str = ort.__version__
RELEASE = release_of(ENGINE_VERSION)

REDUCES_NOTHING_SINCE = (1, 18)
"""Before then, the product of no elements, such as a scalar's shape, may have no element either."""
FOLLOWS_LINKED_DATA_SINCE = (1, 24, 2)
"""From then on, it loads a model that is a link, with its external data, as in the Hugging Face cache."""
FUSES_8_BIT_WEIGHTS = RELEASE >= (1, 25)
"""Older versions dequantise the 8-bit weight of a float MatMul in each run."""
COPIES_PASSED_INPUTS = RELEASE >= (1, 26)
"""In older versions, an output that is also an input is a view of the input, and does not keep it alive."""
MEASURES_ARENA = RELEASE >= (1, 28)
PREPACKS_IN_SUBGRAPHS = RELEASE >= (1, 30)
"""In older versions, a subgraph's MatMulNBits gives wrong results with an outer graph's packed weights."""
ESCAPES_PROFILE_SINCE = (1, 31)
"""From then on, a node's name is valid JSON in a profile."""
