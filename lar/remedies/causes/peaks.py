"""The most that this machine does with the engine: its arithmetic, and its reading of memory."""

import timeit
from functools import cache
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from lar.engine import Engine, Source
from lar.tensors import Array

SIDE = 256
MEMORY_SHAPE = 1024, 16_384
"""64 MB, which is more than a core's share of any cache."""
PRODUCTS, READS = 40, 5
"""The best of many short runs is the least disturbed by other work."""


class Peaks(NamedTuple):
    macs_per_second: float
    """In a product of float32 matrices."""
    bytes_per_second: float


@cache
def measure_peaks(threads: int) -> Peaks:
    """Return the CPU's peaks on so many threads, which takes about a tenth of a second."""
    engine = Engine(threads=threads)
    rows = np.ones((2 * SIDE * max(threads, 1), SIDE), np.float32)
    memory = np.ones(MEMORY_SHAPE, np.float32)
    return Peaks(
        rows.size * SIDE / _best_seconds(engine, "MatMul", rows, np.ones((SIDE, SIDE), np.float32), PRODUCTS),
        memory.nbytes / _best_seconds(engine, "ReduceSum", memory, np.array([1], np.int64), READS),
    )


def _best_seconds(engine: Engine, op_type: str, x: Array, weight: Array, runs: int) -> float:
    graph = helper.make_graph(
        [helper.make_node(op_type, ["x", "weight"], ["y"])],
        "peak",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weight, "weight")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    infer = engine.open(Source(model.SerializeToString()), purpose="checking").inference()
    return min(timeit.repeat(lambda: infer({"x": x}), number=1, repeat=runs))
