"""The engine's blocked layout on the CPU, where a block of channels lies innermost."""

from functools import cache

import numpy as np
import onnx.parser

from lar.engine import Engine, Source
from lar.graph.structure import Graph
from lar.onnxfile.facts import BLOCKED_DOMAIN as DOMAIN
from lar.tensors import Array


def mark_blocked(optimized: Graph) -> None:
    """Set each tensor's `is_blocked`. Plain kernels that work on each element, such as Add, hand it on."""
    for kernel in optimized.nodes:
        if kernel.proto.domain == DOMAIN:
            is_blocked = kernel.op_type != "ReorderOutput"
        else:
            is_blocked = kernel.op_type != "Shape" and any(t and t.is_blocked for t in kernel.inputs)
        for tensor in kernel.outputs:
            tensor.is_blocked = is_blocked


def unblock(array: Array) -> Array:
    """Return a blocked array in the usual layout. The channels stay padded to a whole block."""
    if array.ndim != 4:  # A step within a broadcast.
        return array
    batch, channels, height, width = array.shape
    blocks = array.reshape(batch, channels // _block_size(), height, width, _block_size())
    return np.moveaxis(blocks, 4, 2).reshape(array.shape)


@cache
def _block_size() -> int:
    """Return the number of channels in a block, which depends on the processor.

    A channel's second pixel lies one block after its first.
    """
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17, "{DOMAIN}": 1]> g (float[1,64,1,2] x) => (float[1,64,1,2] y)'
        f"{{ y = {DOMAIN}.ReorderOutput<channels=64>(x) }}"
    )
    infer = Engine(threads=1).open(Source(model.SerializeToString()), optimize=False).inference()
    (offsets,) = infer({"x": np.arange(128, dtype=np.float32).reshape(1, 64, 1, 2)})
    return int(np.asarray(offsets)[0, 0, 0, 1])
