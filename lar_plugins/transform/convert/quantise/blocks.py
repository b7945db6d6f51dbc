"""--convert int4: matrices and embeddings in blocks of 4 bits, or of 8 where 4 cost too much."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import onnx
from onnx import helper

from lar.engine.versions import PREPACKS_IN_SUBGRAPHS
from lar.experiment.swaps import Replacement
from lar.files import writing
from lar.graph import Node, Tensor
from lar.tensors import Array
from lar_plugins.transform.convert.kind import Conversion
from lar_plugins.transform.convert.quantise.base import WeightSearch
from lar_plugins.transform.convert.quantise.rounding import Moments, evened, magnifiers, round_to_blocks
from lar_plugins.transform.convert.weights import WeightView, weights_of

BLOCK_SIZE = 32
LEVELS = ((4, BLOCK_SIZE), (4, BLOCK_SIZE // 2), (8, 2 * BLOCK_SIZE))
"""The bits and the block size of each precision. The fine steps of 8 bits lose little by long blocks."""
ACCURACY_LEVEL = 4
"""This level lets the engine multiply in int8, which is what makes MatMulNBits quick on a CPU."""
CONTRIB = "com.microsoft"


MOST_SAMPLES = 4096
"""Of each product's input, so many rows are kept to fit its weights to, and a quarter as many more."""


class _Rounded(NamedTuple):
    """A matrix in blocks."""

    weights: Sequence[onnx.TensorProto]
    """The levels, the scales and the zero points."""
    bits: int
    block_size: int
    divisor: onnx.TensorProto | None
    """The reciprocals of what the matrix's rows were magnified by."""


class Int4(WeightSearch):
    default_bounds: ClassVar = {"min_snr": 15}
    default_bounds_for_scores: ClassVar = {"max_kl": 0.1}
    when_slower = "int4 gains most on single tokens. For long inputs, --convert int8 is usually faster."
    usual_share = 0.3
    slack = 3
    fits = True
    min_opset = 7
    precisions = ("int4", "int4, short blocks", "int8")
    noise = (1, 0.68, 0.01)

    def __init__(self, job: Conversion) -> None:
        super().__init__(job)
        self._rounded: dict[tuple[WeightView, int], _Rounded] = {}
        self._sources: dict[WeightView, Tensor] = {}
        self._files: dict[Tensor, Path] = {}
        self._fitted: dict[Tensor, int] = {}
        self._fit = lru_cache(1)(self._fit_to)  # The products of one input follow each other.

    def calibrate(self, nodes: Sequence[Node]) -> None:
        """Put samples of each product's input into a scratch file."""
        job, counts = self.job, Counter[Tensor]()
        products = {node: _matrix(node) for node in nodes if node.op_type != "Gather"}
        sources = {m: node.needs[0] for node, m in products.items() if not isinstance(m, str)}
        if not sources:
            return
        self._sources = {matrix: source for matrix, source in sources.items() if not source.is_fixed}
        self._files = {t: job.store.scratch(f"inputs{n}") for n, t in enumerate(self._sources.values())}

        def take(tensor: Tensor, values: Array) -> None:
            rows = values.reshape(-1, values.shape[-1])
            rows = rows[:: len(rows) // (MOST_SAMPLES // 2) + 1][: most - counts[tensor]]
            counts[tensor] += len(rows := rows[np.isfinite(rows).all(1)])
            with writing(self._files[tensor]), self._files[tensor].open("ab") as file:
                file.write(rows.astype(np.float32).tobytes())

        most = MOST_SAMPLES
        job.observe(self.graphs, job.fitted, self._files, take)
        self._fitted, most = dict(counts), MOST_SAMPLES * 5 // 4
        job.observe(self.graphs, job.examples, self._files, take)
        self._sources = {matrix: source for matrix, source in self._sources.items() if counts[source]}

    def replace(self, node: Node) -> Sequence[Replacement] | str:
        if isinstance(matrix := _matrix(node), str):
            return matrix
        if (matrix, 0) not in self._rounded and not np.isfinite(matrix.read()).all():
            return "its weight holds NaN or infinity"
        form = self._lookup if node.op_type == "Gather" else self._product
        return [form(node, matrix, level) for level in range(len(LEVELS))]

    def settings(self) -> dict[str, Any]:
        return {"block_size": BLOCK_SIZE, "symmetric": False, "accuracy_level": ACCURACY_LEVEL}

    def _product(self, node: Node, matrix: WeightView, level: int) -> Replacement:
        (weights, bits, block_size, divisor), (rows, columns) = self._round(matrix, level), matrix.shape
        (result,), bias = node.proto.output, list(filter(None, node.proto.input[2:]))
        source, (nodes, scales) = node.proto.input[0], self._widened(node, matrix, weights[1])
        if divisor:
            inputs, source = [source, divisor.name], self._name(node, f"{source}_evened", divisor.name)
            nodes.append(helper.make_node("Mul", inputs, [source], source))
        product = self._name(node, f"{result}_product", node) if bias else result
        sizes: dict[str, Any] = {"K": rows, "N": columns, "bits": bits, "block_size": block_size}
        # The fault of older engines is in the packing for 8-bit arithmetic, which level 0 does without.
        sizes["accuracy_level"] = ACCURACY_LEVEL if PREPACKS_IN_SUBGRAPHS or not node.scope.owner else 0
        inputs = [source, weights[0].name, scales, weights[2].name]
        nodes.append(helper.make_node("MatMulNBits", inputs, [product], node.key, domain=CONTRIB, **sizes))
        nodes += (helper.make_node("Add", [product, each], [result], f"{product}_Add") for each in bias)
        return Replacement(nodes, [*weights, *filter(None, [divisor])])

    def _lookup(self, node: Node, matrix: WeightView, level: int) -> Replacement:
        """Return a lookup in the matrix's blocks, which a tied embedding shares with the last layer."""
        (packed, stored, zero_points), bits, block_size, divisor = self._round(matrix, level)
        (result,), (nodes, scales) = node.proto.output, self._widened(node, matrix, stored)
        shape, table, rows = (
            self._name(node, f"{packed.name}_{n}", node) for n in ("shape", "table", "rows")
        )
        inputs, rows = [table, node.proto.input[1], scales, zero_points.name], rows if divisor else result
        axes: dict[str, Any] = {"gather_axis": 0, "quantize_axis": 1, "bits": bits, "block_size": block_size}
        nodes.append(helper.make_node("Reshape", [packed.name, shape], [table], table))
        nodes.append(
            helper.make_node("GatherBlockQuantized", inputs, [rows], node.key, None, CONTRIB, **axes)
        )
        if divisor:
            nodes.append(helper.make_node("Mul", [rows, divisor.name], [result], rows))
        end_to_end = self.job.store.add(shape, np.array([matrix.shape[1], -1], np.int64))
        return Replacement(nodes, [packed, stored, zero_points, end_to_end, *filter(None, [divisor])])

    def _widened(
        self, node: Node, matrix: WeightView, scales: onnx.TensorProto
    ) -> tuple[list[onnx.NodeProto], str]:
        """Return any Cast that gives the scales the matrix's type on loading, and their name then."""
        dtype = matrix.stored.dtype
        assert dtype
        if scales.data_type == dtype.code:
            return [], scales.name
        name = self._name(node, f"{scales.name}_{dtype.name}", None)
        return [helper.make_node("Cast", [scales.name], [name], name, to=dtype.code)], name

    def _name(self, node: Node, wanted: str, meaning: object) -> str:
        return self.adopter.name(node.scope.graph, wanted, (meaning, node.scope))

    def _round(self, matrix: WeightView, level: int) -> _Rounded:
        if (matrix, level) in self._rounded:
            return self._rounded[matrix, level]

        def store(name: str, values: Array, meaning: object = matrix) -> onnx.TensorProto:
            return self.job.store.add(self.adopter.name(matrix.stored.scope.graph, name, meaning), values)

        (bits, size), values, moments, divisor = LEVELS[level], matrix.read(), None, None
        if source := self._sources.get(matrix):  # The engine rounds the inputs too, which evening helps.
            factors, moments = self._fit(source)
            reciprocals = (1 / factors).astype(values.dtype)
            divisor = store(f"{source.key}_divisor", reciprocals, source)
            values = values / reciprocals[:, np.newaxis].astype(np.float32)
        if len(values) % size:
            size = min(size, BLOCK_SIZE)
        blocks = round_to_blocks(values, bits, size, moments if bits == 4 else None)
        names = (f"{matrix.stored.key}_Q{bits}G{size}{end}" for end in ("", "_scales", "_zero_points"))
        self._rounded[matrix, level] = rounded = _Rounded(
            list(map(store, names, blocks)), bits, size, divisor
        )
        return rounded

    def _fit_to(self, source: Tensor) -> tuple[Array, Moments]:
        """Return the magnifiers and the moments of all matrices that one input is multiplied with."""
        matrices = [matrix for matrix, other in self._sources.items() if other is source]
        samples = evened(np.fromfile(self._files[source], np.float32).reshape(-1, matrices[0].shape[0]))
        energy = np.mean([np.square(matrix.read(), dtype=np.float32).mean(1) for matrix in matrices], 0)
        factors = magnifiers(samples, np.nan_to_num(energy, posinf=0).astype(np.float64))
        return factors, Moments(samples / factors, self._fitted.get(source, 0))


def _matrix(node: Node) -> WeightView | str:
    """Return the node's weight with its inputs along the first axis, or why int4 cannot take it."""
    if node.op_type not in ("Gather", "Gemm", "MatMul") or node.proto.domain:
        return f"int4 has no form for {node.op_type}"
    (view,) = weights_of(node).values()
    dtype = view.stored.dtype
    if len(view.shape) != 2 or not (dtype and dtype.name in ("float32", "float16")):
        return "int4 takes a matrix of float32 or float16"
    if node.op_type == "Gather":
        if node.attribute("axis", 0) not in (0, -2) or view.shape[1] % BLOCK_SIZE:
            return f"int4 takes a table whose rows are a multiple of {BLOCK_SIZE} long"
        return view.transposed()
    if (node.attribute("alpha", 1), node.attribute("beta", 1), node.attribute("transA", 0)) != (1, 1, 0):
        return "int4 takes no Gemm that scales or transposes its input"
    return view.transposed() if node.attribute("transB", 0) else view
