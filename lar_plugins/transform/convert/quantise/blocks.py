"""--convert int4: matrices and embeddings in blocks of 4 bits, or of 8 where 4 cost too much."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import helper

from lar.experiment.kernels import quantise_blocks
from lar.experiment.swaps import Replacement
from lar.graph import Node
from lar_plugins.transform.convert.kind import Conversion
from lar_plugins.transform.convert.quantise.base import WeightSearch
from lar_plugins.transform.convert.quantise.weights import WeightView, weights_of

BLOCK_SIZE = 32
ACCURACY_LEVEL = 4
"""This level lets the engine multiply in int8, which is what makes MatMulNBits quick on a CPU."""
CONTRIB = "com.microsoft"


class Int4(WeightSearch):
    default_bounds: ClassVar = {"min_snr": 15}
    default_bounds_for_scores: ClassVar = {"max_kl": 0.1}
    when_slower = "int4 gains most on single tokens. For long inputs, --convert int8 is usually faster."
    min_opset = 7
    precisions = ("int4", "int8")
    noise = (1, 1 / 256)

    def __init__(self, job: Conversion) -> None:
        super().__init__(job)
        self._weights: dict[tuple[WeightView, int], list[onnx.TensorProto]] = {}

    def replace(self, node: Node) -> Sequence[Replacement] | str:
        if node.op_type not in ("Gather", "Gemm", "MatMul") or node.proto.domain:
            return f"int4 has no form for {node.op_type}"
        (view,) = weights_of(node).values()
        dtype = view.stored.dtype
        if len(view.shape) != 2 or not (dtype and dtype.name in ("float32", "float16")):
            return "int4 takes a matrix of float32 or float16"
        if node.op_type == "Gather":
            if node.attribute("axis", 0) not in (0, -2) or view.shape[1] % BLOCK_SIZE:
                return f"int4 takes a table whose rows are a multiple of {BLOCK_SIZE} long"
            return [self._lookup(node, view.transposed(), bits) for bits in (4, 8)]
        if (node.attribute("alpha", 1), node.attribute("beta", 1), node.attribute("transA", 0)) != (1, 1, 0):
            return "int4 takes no Gemm that scales or transposes its input"
        matrix = view.transposed() if node.attribute("transB", 0) else view
        return [self._product(node, matrix, bits) for bits in (4, 8)]

    def settings(self) -> dict[str, Any]:
        return {"block_size": BLOCK_SIZE, "symmetric": False, "accuracy_level": ACCURACY_LEVEL}

    def _product(self, node: Node, matrix: WeightView, bits: int) -> Replacement:
        weights, (rows, columns) = self._quantised(node, matrix, bits), matrix.shape
        (result,), bias = node.proto.output, list(filter(None, node.proto.input[2:]))
        product = self.adopter.name(node.scope.graph, f"{result}_product", node) if bias else result
        sizes: dict[str, Any] = {"K": rows, "N": columns, "bits": bits, "block_size": BLOCK_SIZE}
        inputs = [node.proto.input[0], *(weight.name for weight in weights)]
        sizes["accuracy_level"] = ACCURACY_LEVEL
        nodes = [helper.make_node("MatMulNBits", inputs, [product], node.key, domain=CONTRIB, **sizes)]
        nodes += (helper.make_node("Add", [product, each], [result], f"{product}_Add") for each in bias)
        return Replacement(nodes, weights)

    def _lookup(self, node: Node, matrix: WeightView, bits: int) -> Replacement:
        """Return a lookup in the matrix's blocks, which a tied embedding shares with the last layer."""
        packed, scales, zero_points = weights = self._quantised(node, matrix, bits)
        shape, table = (
            self.adopter.name(node.scope.graph, f"{packed.name}_{end}", (node, bits))
            for end in ("shape", "rows")
        )
        inputs = [table, node.proto.input[1], scales.name, zero_points.name]
        axes: dict[str, Any] = {"gather_axis": 0, "quantize_axis": 1, "bits": bits, "block_size": BLOCK_SIZE}
        nodes = [
            helper.make_node("Reshape", [packed.name, shape], [table], table),
            helper.make_node(
                "GatherBlockQuantized", inputs, node.proto.output, node.key, None, CONTRIB, **axes
            ),
        ]
        end_to_end = self.job.store.add(shape, np.array([matrix.shape[1], -1], np.int64))
        return Replacement(nodes, [*weights, end_to_end])

    def _quantised(self, node: Node, matrix: WeightView, bits: int) -> list[onnx.TensorProto]:
        if (matrix, bits) not in self._weights:
            blocks = quantise_blocks(matrix.read(), bits, BLOCK_SIZE)
            names = (f"{matrix.stored.key}_Q{bits}{end}" for end in ("", "_scales", "_zero_points"))
            self._weights[matrix, bits] = [
                self.job.store.add(self.adopter.name(node.scope.graph, name, matrix), values)
                for name, values in zip(names, blocks, strict=True)
            ]
        return self._weights[matrix, bits]
