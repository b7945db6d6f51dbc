"""A loop over the rows, heads or samples of a tensor, which tracing has unrolled."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.building import clone, sliced
from lar.remedies.speed.tools.kinds import BROADCASTING, ELEMENT_WISE, is_pure
from lar.remedies.speed.tools.operands import axes_of, is_standard, made_by, operand, softmax_axis
from lar.remedies.speed.tools.picks import Stretch, stretch_of
from lar.remedies.speed.tools.plain_layers import applied_to, is_plain_layer
from lar.remedies.speed.tools.sizes import from_end, rank_of, same_size, size_at

MAX_DEPTH = 64
Pieces: TypeAlias = tuple[ir.Value, ...]


class PieceByPiece(NodeRemedy):
    name = "piece-by-piece"
    cause = "A tensor is cut into pieces, which all go through the same nodes and are joined again."
    cure = "The whole tensor goes through those nodes."
    order = 34
    op_types = ("Concat",)
    since = 11

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        pieces, rank = tuple(filter(None, node.inputs)), rank_of(node.outputs[0])
        axis = from_end(node.attributes.get_int("axis", 0), node.outputs[0])
        if len(pieces) < 2 or axis is None or not rank:
            return None
        lifts = [lift for piece in pieces if (lift := made_by(piece, "Unsqueeze"))]
        is_stack = [axes_of(editor, lift, rank) for lift in lifts] == [(axis,)] * len(pieces)
        if is_stack:
            pieces = tuple(operand(lift) for lift in lifts)
        joining = Joining(editor, axis, rank, is_stack)
        return joining.whole(pieces) if joining.can_join(pieces) and joining.is_private(pieces) else None


class Joining:
    """Follows pieces back, step by step together, to the tensors that they were cut from."""

    def __init__(self, editor: Editor, axis: int, rank: int, is_stack: bool) -> None:
        self._editor, self._axis, self._rank = editor, axis, rank
        self._is_stack = is_stack
        """Whether the pieces lack the axis along which they are joined."""
        self._cuts: dict[Pieces, tuple[ir.Value, range]] = {}
        self._steps: dict[Pieces, tuple[ir.Node, dict[int, Pieces]]] = {}
        """The first piece's node, and the pieces at each of its inputs that they do not all share."""
        self._wholes: dict[Pieces, ir.Value] = {}

    def can_join(self, pieces: Pieces, depth: int = 0) -> bool:
        if pieces in self._cuts or pieces in self._steps:
            return True
        nodes = [node for piece in pieces if (node := piece.producer()) and is_pure(node)]
        if len(nodes) < len(pieces) or depth > MAX_DEPTH:
            return False
        if any(rank_of(piece) != self._rank - self._is_stack for piece in pieces):
            return False
        if is_standard(nodes[0], "Gather", "Slice", "Split", "Squeeze"):
            return self._is_cut(pieces)
        if any(_kind(node) != _kind(nodes[0]) for node in nodes):
            return False
        varying = {}
        for place, given in enumerate(zip(*(node.inputs for node in nodes), strict=True)):
            if len(set(given)) > 1:
                varying[place] = tuple(filter(None, given))
        if not varying or not self._works_along_axis(nodes[0], list(varying)):
            return False
        cut = [each for each in varying.values() if not self._is_row_of_numbers(nodes[0], each, pieces)]
        if not cut or not all(len(each) == len(pieces) and self.can_join(each, depth + 1) for each in cut):
            return False
        if not self._is_stack:  # A piece of size one may be broadcast against a longer one.
            for operands in zip(*cut, strict=True):
                lengths = [size_at(value, self._axis) for value in operands]
                if not all(same_size(length, lengths[0]) for length in lengths[1:]):
                    return False
        self._steps[pieces] = nodes[0], varying
        return True

    def _is_row_of_numbers(self, node: ir.Node, operands: Pieces, pieces: Pieces) -> bool:
        """Return whether each piece is one place wide and has a number of its own, as a scaled column has."""
        are_thin = self._is_stack or all(same_size(size_at(piece, self._axis), 1) for piece in pieces)
        are_numbers = all(each.const_value is not None and each.const_value.size == 1 for each in operands)
        are_flat = all((rank_of(each) or 0) <= 1 for each in operands) and len(operands) == len(pieces)
        return node.op_type in BROADCASTING and are_thin and are_numbers and are_flat

    def is_private(self, last: Pieces) -> bool:
        """Return whether nothing else reads the steps between, which would then be computed twice."""
        inside = {piece.producer() for pieces in self._steps for piece in pieces}
        between = (piece for pieces in self._steps if pieces != last for piece in pieces)
        return all(inside.issuperset(v.consumers()) and not v.is_graph_output() for v in between)

    def whole(self, pieces: Pieces) -> ir.Value:
        if pieces not in self._wholes:
            self._wholes[pieces] = self._joined(pieces)
        return self._wholes[pieces]

    def _joined(self, pieces: Pieces) -> ir.Value:
        if pieces in self._cuts:
            source, span = self._cuts[pieces]
            if same_size(size_at(source, self._axis), len(span)):
                return source
            return sliced(self._editor, source, self._axis, span.start, span.stop)
        if pieces not in self._steps:
            numbers = np.concatenate([self._editor.constant(piece) for piece in pieces], axis=None)
            return self._editor.store(numbers.reshape(-1, *[1] * (-self._axis - 1)))
        node, varying = self._steps[pieces]
        inputs = [self.whole(varying[at]) if at in varying else v for at, v in enumerate(node.inputs)]
        if node.op_type == "Gemm":
            return applied_to(self._editor, node, self.whole(varying[0]), inputs[1:])
        return clone(self._editor, node, *inputs)

    def _is_cut(self, pieces: Pieces) -> bool:
        """Return whether the pieces are neighbouring parts of one tensor, in order."""
        parts = [part for piece in pieces if (part := self._part(piece))]
        if len(parts) < len(pieces) or len({part.source for part in parts}) > 1:
            return False
        spans = [part.places for part in parts]
        if not all(spans) or [span.start for span in spans[1:]] != [span.stop for span in spans[:-1]]:
            return False
        self._cuts[pieces] = parts[0].source, range(spans[0].start, spans[-1].stop)
        return True

    def _part(self, piece: ir.Value) -> Stretch | None:
        squeeze = made_by(piece, "Squeeze")
        if squeeze and axes_of(self._editor, squeeze, self._rank) != (self._axis,):
            return None
        part = stretch_of(self._editor, operand(squeeze) if squeeze else piece, self._axis)
        if part is None or rank_of(part.source) != self._rank:
            return None
        return part if (part.drops_axis or bool(squeeze)) == self._is_stack else None

    def _works_along_axis(self, node: ir.Node, varying: Sequence[int]) -> bool:
        """Return whether a node treats all places along the axis alike, and each by itself."""
        shared = [value for at, value in enumerate(node.inputs) if value and at not in varying]
        if node.op_type in ELEMENT_WISE:
            return all(map(self._is_broadcast, shared))
        if varying != [0] or len(node.outputs) > 1:
            return False
        if node.op_type in ("Gemm", "MatMul"):
            return self._axis < -1 and is_plain_layer(node) and all(map(self._is_broadcast, shared[1:]))
        if node.op_type in ("LayerNormalization", "LogSoftmax", "Softmax"):
            is_last = softmax_axis(self._editor, node) == -1
            return is_last and self._axis < -1 and all(map(self._is_broadcast, shared))
        is_batch = self._axis == -self._rank and not self._is_stack
        return is_batch and node.op_type in ("AveragePool", "Conv", "ConvTranspose", "MaxPool")

    def _is_broadcast(self, value: ir.Value) -> bool:
        rank = rank_of(value)
        if rank is not None and rank < -self._axis:
            return True
        return not self._is_stack and same_size(size_at(value, self._axis), 1)


def _kind(node: ir.Node) -> object:
    return node.op_type, len(node.inputs), {name: each.value for name, each in node.attributes.items()}
