"""Limits on a size that a model has by design, and that no other export would lift.

A size that the export has frozen is a number in a shape, an index or a folded constant. One that the design
limits meets weights that were trained for it, or a pooling or a branch that the author has written.
"""

import itertools
import math
import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from lar import text
from lar.graph import Node, Tensor, foldable_nodes, read_stored
from lar.inputs import names
from lar.inputs.frozen import SIZING_OPS, FreezeFinder, Inputs, Shapes, ancestors
from lar.onnxfile.wiring import BROADCASTING, ELEMENTWISE

WEIGHING = ("MatMul", "Gemm", "LSTM", "GRU", "RNN", "Normalization", "PRelu", "Conv")
"""An operator with one of these words in its type has weights for each of its input's features."""
LEAST_FEATURES = 8
MAX_TABLE = 2**24
_FOLDED = re.compile(r"onnx::|_output_\d|^(val_|_v_)?\d+$|const|fold", re.IGNORECASE)


def spelt(node: Node | None) -> str:
    return f"{node.name} ({node.op_type})" if node else "the model"


class Limit:
    """A node that takes the `good` inputs, and refuses or regroups the `bad` ones, which differ in a size."""

    def __init__(self, finder: FreezeFinder, node: Node, good: Inputs, bad: Inputs) -> None:
        self._finder, self._node, self._inputs = finder, node, (good, bad)
        self._before = ancestors(node)

    def of_weights(self) -> str | None:
        """Return the words for weights that are made for one size, if the node meets such."""
        node, good = self._node, self._shapes[0]
        for tensor in node.needs:
            if not (axes := self._moved(tensor)):
                continue
            if self._weighs(node) and _feature_axis(node, tensor) % len(good[tensor]) in axes:
                return f"the weights of {spelt(node)} have a fixed width"
            if node.op_type == "Reshape" and (made := good.get(node.outputs[0])):
                is_flattened = made[-1] % max(1, math.prod(good[tensor][axes[0] :])) == 0
                if is_flattened and (reader := next(filter(self._weighs_last_axis, _readers(node)), None)):
                    return f"the weights of {spelt(reader)} have a fixed width"
            if node.op_type == "Add" and (words := self._table(good[tensor], axes)):
                return words
        return None

    def of_pooling(self) -> str | None:
        """Return the words for an axis that the model shrinks to one row, if the bad size leaves more."""
        if self._node.op_type in {*BROADCASTING, "Concat", "Expand", "Resize"}:  # One row fits by chance.
            return None
        good, _ = self._shapes
        for node in filter(_is_filter, self._before):
            made, given = node.outputs[0], good.get(node.needs[0], ())
            if any(
                good[made][axis] == 1 < given[axis] for axis in self._moved(made) if 1 < axis < len(given)
            ):
                return f"the model goes on with one row of it after {spelt(node)}"
        return None

    def of_branch(self) -> str | None:
        """Return the words for an If on sizes that takes another branch for the bad size."""
        owners = [scope.owner for scope in self._node.scope.chain() if scope.owner]
        if (
            owners and self._node.op_type in SIZING_OPS
        ):  # The branch is meant for this size, and has frozen it.
            return None
        ifs = (node for node in (*self._before, *owners) if node.op_type == "If")
        tests = {
            n.needs[0]: n for n in ifs if (maker := n.needs[0].producer) and self._finder.is_of_shapes(maker)
        }
        for test, node in tests.items():
            good, bad = (dict(self._finder.fetch([test], inputs)).get(test) for inputs in self._inputs)
            if good is not None and bad is not None and not np.array_equal(good, bad):
                return f"{spelt(node)} takes another branch at other sizes"
        return None

    def of_window(self) -> str | None:
        """Return the words for indices that follow the size, and reach over more than the bad one has.

        Framing and mirroring by hand do so. An index that an export has frozen is a constant.
        """
        node = self._node
        indices = node.inputs[1] if node.op_type.startswith(("Gather", "Scatter")) else None
        if not indices or indices.is_fixed or indices.producer in self._constant:
            return None
        return f"a smaller one leaves no room for {spelt(node)}"

    @cached_property
    def _shapes(self) -> tuple[Shapes, Shapes]:
        node, (good, bad) = self._node, self._inputs
        filters = filter(_is_filter, self._before)
        tensors = [*node.needs, *(tensor for each in filters for tensor in (each.needs[0], each.outputs[0]))]
        return self._finder.shapes_of([*tensors, *node.outputs], good), self._finder.shapes_of(tensors, bad)

    @cached_property
    def _constant(self) -> set[Node]:
        return foldable_nodes(self._finder.graph)

    def _moved(self, tensor: Tensor) -> list[int]:
        """Return the tensor's axes that follow the size."""
        pairs = zip(*(shapes.get(tensor, ()) for shapes in self._shapes), strict=False)
        return [axis for axis, (good, bad) in enumerate(pairs) if good != bad]

    def _weighs(self, node: Node) -> bool:
        if node.proto.domain == "ai.onnx.ml":
            return True
        has_weights = any(tensor.is_fixed or tensor.producer in self._constant for tensor in node.needs)
        return has_weights and any(word in node.op_type for word in WEIGHING)

    def _weighs_last_axis(self, node: Node) -> bool:
        return self._weighs(node) and not node.needs[0].is_fixed and _feature_axis(node, node.needs[0]) == -1

    def _table(self, shape: tuple[int, ...], axes: list[int]) -> str | None:
        """Return the words for a whole table of positions that is added to a tensor, as in a ViT.

        What an exporter has folded at the traced size has no parameter's name, or is a grid of coordinates.
        """
        positions = math.prod(shape[axis] for axis in axes)
        has_patches = any(
            _is_filter(node) and max(node.attribute("strides", [1])) > 1 for node in self._before
        )
        for table in self._node.needs:
            while table.producer in self._constant and table.producer and table.producer.needs:
                if table.producer.op_type == "Slice":
                    break
                table = table.producer.needs[0]
            stored = table.stored_shape or ()
            if _FOLDED.search(table.name) or not (has_patches or names.is_position_table(table.name)):
                continue
            if positions in stored and LEAST_FEATURES * positions <= math.prod(stored) <= MAX_TABLE:
                values = np.concatenate(list(read_stored(table))).reshape(stored)
                feature = np.moveaxis(values, stored.index(positions), 0).reshape(positions, -1)[:, 0]
                if 4 * len(np.unique(feature)) > min(positions, 256):
                    return f"the table {table.label} has {text.count(positions, 'position')}"
        return None


def _feature_axis(node: Node, operand: Tensor) -> int:
    if node.op_type.startswith(("Batch", "Instance", "Group", "PRelu")) or "Conv" in node.op_type:
        return 1
    return -2 if node.op_type == "MatMul" and operand is node.inputs[1] else -1


def _is_filter(node: Node) -> bool:
    return "Conv" in node.op_type or "Pool" in node.op_type


def _readers(node: Node) -> Iterator[Node]:
    """Yield the nodes that read a node's result with its shape unchanged, the nearest first."""
    found = list(node.outputs[0].consumers)
    for reader in itertools.islice(found, 16):  # The list grows as it is walked.
        yield reader
        if reader.op_type in ELEMENTWISE | BROADCASTING:
            found += reader.outputs[0].consumers
