"""Making the CPU store each float16 tensor as float16.

The CPU has few float16 kernels. The engine puts casts round the other nodes, and then drops each pair of
casts that meet, even with optimisation off. So a chain of float16 operators runs in float32, where nothing
overflows.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
import onnx

from lar.graph.normalize import subgraphs
from lar.graph.passes import Pass
from lar.graph.protos import opset_of

STORE_PREFIX = "lar:store:"
"""The prefix of the name of each node and tensor that the pass adds."""

COPYING_OPS = frozenset(
    """Compress Concat Constant ConstantOfShape DepthToSpace Expand Flatten Gather GatherElements GatherND
    Identity Pad Reshape ReverseSequence SequenceAt Slice SpaceToDepth Split Squeeze Tile Transpose Trilu
    Unsqueeze Where""".split()  # noqa: SIM905
)
"""The operators whose results hold only elements of their inputs, or constants, and so need no rounding."""


class StrictFloat16(Pass):
    """Sends tensors through an Unsqueeze and a Squeeze, which have float16 kernels and copy nothing.

    One such node alone would be moved to float32 along with its neighbours, and casts would be dropped.
    `Graph.source` applies this to every copy that it hands to the CPU. It comes after all other rewrites and
    probes, so no check ever sees the added tensors.
    """

    name = "strict_float16"

    def __init__(self, rounded: Collection[str], taken: Collection[str]) -> None:
        """`rounded` has the keys of the tensors to store, and `taken` those of all that the graph has."""
        self._rounded = rounded
        names = (f"{STORE_PREFIX}#{number}" for number in itertools.count())
        self._names: Iterator[str] = (name for name in names if name not in taken)

    def rewrite(self, model: onnx.ModelProto) -> None:
        self._opset = opset_of(model.opset_import)
        if not self._opset:
            self._opset = model.opset_import.add(domain="", version=13).version
        self._rewrite_scope(model.graph)

    def _shared_transposes(self, graph: onnx.GraphProto) -> set[str]:
        """Return the results of Transposes that a float16 MatMul and further nodes read.

        The engine's fusion of such a pair, across the cast between them, can crash it. Storing parts them.
        """
        reads = Counter(key for node in graph.node for key in node.input)
        products = (n for n in graph.node if n.op_type == "MatMul" and n.output[0] in self._rounded)
        factors = {key for node in products for key in node.input if reads[key] > 1}
        return factors.intersection(node.output[0] for node in graph.node if node.op_type == "Transpose")

    def _rewrite_scope(self, graph: onnx.GraphProto) -> None:
        # The engine may cancel a Squeeze of the first axis against an Unsqueeze that it adds to broadcast.
        axes = [-1 if self._opset >= 11 else 0]
        as_input = [next(self._names)] if self._opset >= 13 else []
        as_attribute = [] if as_input else [onnx.helper.make_attribute("axes", axes)]
        nodes, shielded = [], self._shared_transposes(graph)
        for node in graph.node:
            for body in subgraphs(node):
                self._rewrite_scope(body.g)
            nodes.append(node)
            for position, key in enumerate(node.output):
                if key in self._rounded or key in shielded:
                    # The user's name stays in these, which lets the optimised graph be traced back.
                    node.output[position] = wide = f"{STORE_PREFIX}{key}"
                    stored = f"{STORE_PREFIX}{wide}"
                    for op_type, given, made in (("Unsqueeze", wide, stored), ("Squeeze", stored, key)):
                        step = onnx.NodeProto(op_type=op_type, name=next(self._names), attribute=as_attribute)
                        step.input.extend([given, *as_input])
                        step.output.append(made)
                        nodes.append(step)
        if len(nodes) > len(graph.node):
            rewritten = onnx.GraphProto(node=nodes)
            del graph.node[:]
            graph.node.extend(rewritten.node)
            graph.initializer.extend(
                onnx.numpy_helper.from_array(np.array(axes, np.int64), name) for name in as_input
            )
