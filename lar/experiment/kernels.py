"""The engine's quantisers and what it knows of its operators, for the plugins that need them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from lar.engine import Engine, Source
from lar.engine.quantisers import needs_symmetry, quantise_dynamic
from lar.engine.schemas import Formal, formals_of
from lar.engine.settings import on_cpu
from lar.errors import EngineError
from lar.files import temporary_folder
from lar.graph import Graph, Node
from lar.graph.load import optimize_graph

__all__ = ["Formal", "formals_of", "fused_groups", "needs_symmetry", "quantise_dynamic", "saturates"]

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


def fused_groups(graph: Graph) -> list[Sequence[Node]]:
    """Return the nodes behind each kernel that the engine makes of several."""
    engine = replace(on_cpu(graph.engine), optimization="extended")
    with temporary_folder() as folder:
        kernels = optimize_graph(graph, graph.timed_source(), Path(folder), engine).nodes
    return [kernel.sources for kernel in kernels if len(kernel.sources) > 1]
