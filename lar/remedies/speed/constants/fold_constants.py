"""Nodes that read nothing but weights and fixed sizes."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.known_values import KnownValues
from lar.remedies.speed.tools.operands import unchanged_source
from lar.remedies.speed.tools.sizes import product_of

FREE_BYTES = 16_384
"""A result of this size is stored even if it is computed from less."""
BATCH_BYTES = 64e6


class FoldConstants(GraphRemedy):
    name = "fold-constants"
    cause = "Weights and fixed sizes are computed by nodes, which hides them from other rewrites."
    cure = "Their results are stored, where that does not make the file larger."
    order = 20

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        known = KnownValues(editor)
        results = (value for node in known.nodes for value in node.outputs if _is_last(value, known))
        wanted = [value for value in results if _fits(value, _bytes_of(value), known)]
        # All are evaluated before the first replacement, which takes nodes out of the graph.
        stored = {
            value: editor.store(result, f"{value.name}_folded")
            for batch in _batches(wanted)
            for value, result in zip(batch, known.evaluate(batch), strict=True)
            if result is not None and result.dtype != object and _fits(value, result.nbytes, known)
        }
        for value, weight in stored.items():
            if (node := value.producer()) and node.graph is not None:
                yield editor.replace(value, weight)


def _is_last(value: ir.Value, known: KnownValues) -> bool:
    """Return whether a tensor is read by a node that has to run."""
    if value.is_graph_output() and unchanged_source(value).const_value is not None:
        return False  # An output needs a node, and this one only hands on a weight.
    is_tensor = value.type is None or isinstance(value.type, ir.TensorType)
    return is_tensor and any(reader not in known.nodes for reader in value.consumers())


def _fits(value: ir.Value, size: int, known: KnownValues) -> bool:
    """Return whether a value of this many bytes is small, or no larger than the weights that it frees."""
    if size <= FREE_BYTES:
        return True
    nodes, sources = known.behind([value])
    inside = set(nodes)
    between = (each for node in nodes for each in node.outputs if each is not value)
    shared = [each for each in between if not inside.issuperset(each.consumers())]
    kept = set(known.behind(shared)[1])
    freed = (each for each in sources if each not in kept and inside.issuperset(each.consumers()))
    return size <= sum(each.const_value.nbytes for each in freed if each.const_value is not None)


def _bytes_of(value: ir.Value) -> int:
    """Return the size of a value, or 0 if only computing it can tell."""
    count = product_of(value.shape)
    if count is None or value.dtype in (None, ir.DataType.STRING):
        return 0
    return count * value.dtype.bitwidth // 8


def _batches(values: Sequence[ir.Value]) -> Iterator[list[ir.Value]]:
    batch, size = list[ir.Value](), 0
    for value in values:
        batch.append(value)
        size += _bytes_of(value)
        if size > BATCH_BYTES or value is values[-1]:
            yield batch
            batch, size = [], 0
