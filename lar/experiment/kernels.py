"""The engine's quantisers and what it knows of its operators, for the plugins that need them."""

import numpy as np
import onnx

from lar.engine import Engine, Source
from lar.engine.quantisers import QuantisedBlocks, quantise_blocks, quantise_dynamic, quantise_static
from lar.engine.schemas import Formal, formals_of
from lar.errors import EngineError

__all__ = [
    "Formal",
    "QuantisedBlocks",
    "formals_of",
    "quantise_blocks",
    "quantise_dynamic",
    "quantise_static",
    "saturates",
]

_PRODUCT = """<ir_version: 7, opset_import: ["": 13]>
g (uint8[8,64] a, int8[64,16] b) => (int32[8,16] y) { y = MatMulInteger(a, b) }"""


def saturates(engine: Engine) -> bool:
    """Return whether sums of 8-bit products are clipped, as on x86 without VNNI. 7-bit weights avoid that."""
    inputs = {"a": np.full((8, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)}
    source = Source(onnx.parser.parse_model(_PRODUCT).SerializeToString())
    try:
        (sums,) = engine.open(source).inference()(inputs)
    except EngineError:
        return False
    return bool(np.any(sums != 64 * 255 * 127))
