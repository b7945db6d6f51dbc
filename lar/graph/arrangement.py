"""How each tensor of the optimised graph is laid out, against the user's tensor whose values it has.

The engine moves and merges Transposes, puts channels last, and pads them to whole blocks. It keeps no record
of that, so it is derived here from the two graphs. No value is ever looked at.
A layout guessed from the values would let a wrong tensor drop out of the comparison.

Some kernels have a layout of their own, and many have that of their inputs. Where the kernel does not tell, a
tensor that kept its name has the user's layout.
"""

from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx

from lar.graph import lineage
from lar.graph.structure import Graph, Node, Tensor, read_stored
from lar.onnxfile.facts import BLOCKED_DOMAIN
from lar.tensors import Array

Order: TypeAlias = tuple[int, ...]
"""An order of axes, like the `perm` of a Transpose. It is empty if no axis moves."""

_CHANNELS_LAST_DOMAIN = "com.ms.internal.nhwc"
# The engine may drop these, copy them, or move them past a Transpose.
_TRANSPARENT = ("Identity", "Dropout", "Cast", "QuantizeLinear", "DequantizeLinear", "Relu", "Clip")
# Their results have the axes of their inputs, in whatever order those come.
_FOLLOW_THEIR_INPUTS = frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast
    CastLike Ceil Celu Clip Concat Cos Cosh DequantizeLinear Div Dropout Elu Equal Erf Exp FastGelu Floor Gelu
    Greater GreaterOrEqual HardSigmoid HardSwish Hardmax Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log
    LogSoftmax Max Mean Min Mish Mod Mul Neg Not Or PRelu Pad Pow QuantizeLinear QuickGelu Reciprocal Relu
    Resize Round Selu Shrink Sigmoid Sign Sin Sinh Slice Softmax Softplus Softsign Split Sqrt Sub Sum Tan Tanh
    ThresholdedRelu Tile Where Xor""".split()  # noqa: SIM905
)
# No Transpose moves through these.
_FIX_THEIR_LAYOUT = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Pool", "Normalization")

UNKNOWN_LAYOUT = "the engine has rearranged it, and the graph does not say how"
UNKNOWN_IDENTITY = "the engine has renamed it, and may have fused the next node into it"


class Arrangement(NamedTuple):
    """The way from what a walk fetches to the user's layout."""

    order: Order = ()
    channels: int | None = None
    """The channels of a blocked tensor that are not padding. None stands for all."""
    is_split: bool = False
    """Whether the channels of a block are a fifth axis, as in a blocked broadcast."""

    def fits(self, array: Array) -> bool:
        return array.ndim == 5 if self.is_split else len(self.order) in (0, array.ndim)

    def undo(self, array: Array) -> Array:
        if self.is_split:
            batch, blocks, height, width, block = array.shape
            array = np.moveaxis(array, 4, 2).reshape(batch, blocks * block, height, width)
        if self.channels is not None:
            array = array[:, : self.channels]
        return array.transpose(self.order) if self.order else array


class _Frame(NamedTuple):
    """A tensor's axes are those of `base`, a tensor of the user's, transposed by `order`."""

    base: Tensor
    order: Order


class Arrangements:
    """The layouts of the tensors of one optimised graph."""

    def __init__(self, written: Graph, optimized: Graph) -> None:
        self._written = written
        self._namesakes = lineage.find_namesakes(written, optimized)
        self._frames: dict[Tensor, _Frame] = {}
        self._channels: dict[Tensor, int | None] = {}
        self._doubtful = lineage.doubtful_origins(written, optimized, self._namesakes)
        for tensor in optimized.tensors.values():
            if frame := self._frame(tensor):
                self._frames[tensor] = frame
            if tensor.is_blocked:
                self._count_channels(tensor)

    def of(self, tensor: Tensor) -> Arrangement | str:
        """Return the tensor's arrangement, or else the reason why it cannot be taken for its origin."""
        if tensor in self._doubtful:
            return UNKNOWN_IDENTITY
        order = self._order_against(tensor, tensor.origin)
        if order is None or (tensor.is_blocked and tensor not in self._channels):
            return UNKNOWN_LAYOUT
        return Arrangement(_inverse(order), self._channels.get(tensor), _is_split(tensor))

    def _order_against(self, tensor: Tensor | None, users: Tensor | None) -> Order | None:
        """Return what transposes the user's tensor into this one."""
        if not (tensor and users and (frame := self._frames.get(tensor))):
            return None
        base, order = _frame_of(users)
        return _compose(_inverse(order), frame.order) if base is frame.base else None

    def _frame(self, tensor: Tensor) -> _Frame | None:
        kernel, origin = tensor.producer, tensor.origin
        if kernel is None or tensor in tensor.scope.outputs:  # A port has the user's layout.
            return _frame_of(origin) if origin else None
        # The kernel's word goes before the name's: a few rewrites keep a name and change the layout.
        passed_on = self._passed_on(kernel)
        if passed_on and (origin is None or passed_on.base is _frame_of(origin).base):
            return passed_on
        if origin is None:
            return None
        is_named = lineage.is_named_after(tensor, origin)
        order = self._order_from_kernel(kernel, tensor, origin, is_named)
        if order is None:
            is_kept = is_named or _has_own_name(tensor, self._namesakes.get(kernel))
            order = () if is_kept else _order_from_readers(tensor, origin)
        return passed_on if order is None else _transposed(_frame_of(origin), order)

    def _passed_on(self, kernel: Node) -> _Frame | None:
        """Return the frame of the result of a kernel that at most transposes."""
        source = kernel.inputs[0] if kernel.inputs else None
        is_in_broadcast = kernel.op_type == "Reshape" and kernel.outputs[0].is_blocked
        step = () if kernel.op_type in _TRANSPARENT or is_in_broadcast else _transposition(kernel)
        frame = self._frames.get(source) if source else None
        return _transposed(frame, step) if frame and step is not None else None

    def _order_from_kernel(
        self, kernel: Node, tensor: Tensor, origin: Tensor, is_named: bool
    ) -> Order | None:
        node, position = self._namesakes.get(kernel), kernel.outputs.index(tensor)
        order: Order | None = ()
        if start := lineage.blocked_start(kernel, self._written):
            if not lineage.is_blocked_in_place(kernel, start):
                start = next((conv.outputs[0] for conv in _convolutions(kernel)), None)
        elif node and position < len(node.outputs):
            start, order = node.outputs[position], self._order_of_result(kernel, node)
        if start is None or order is None or (is_named and not order):
            return None
        fused = _order_along(start, origin)
        return None if fused is None else _compose(_inverse(fused), order)

    def _order_of_result(self, kernel: Node, node: Node) -> Order | None:
        """Return what transposes the node's result into the kernel's."""
        computed = [tensor for tensor in kernel.inputs if tensor and not tensor.is_fixed]
        if kernel.op_type == node.op_type:
            pairs = list(zip(kernel.inputs, node.inputs, strict=False))
        else:  # A quantised kernel has scales between its operands.
            operands = [t for t in node.inputs if t and not _frame_of(t).base.is_fixed]
            pairs = list(zip(computed, operands, strict=False))
        orders = {users: self._order_against(ours, users) for ours, users in pairs if ours in computed}
        if _has_channels_last(kernel) != _has_channels_last(node):
            rank = _rank(kernel) or max((len(order or ()) for order in orders.values()), default=0)
            order = _channels_last(rank) if rank else None
            return _inverse(order) if order and _has_channels_last(node) else order
        if node.op_type.endswith(_FIX_THEIR_LAYOUT):
            return ()
        if moved := set(filter(None, orders.values())):
            return _order_after(node, moved.pop()) if len(moved) == 1 else None
        # A scalar is left as it is, whatever happens to the other operands.
        unmoved = [users for users, order in orders.items() if users and order == ()]
        is_sure = len(unmoved) == len(orders) or any(users.least_rank > 1 for users in unmoved)
        return () if unmoved and is_sure else None

    def _count_channels(self, tensor: Tensor) -> None:
        kernel = tensor.producer
        assert kernel
        source = next((source for source in kernel.inputs if source and source.is_blocked), None)
        if kernel.op_type == "Conv" and not lineage.is_blocked_scaling(kernel):
            counts = {self._first_size(node.inputs[1]) for node in _convolutions(kernel)}
            if len(counts) == 1 and None not in counts:
                self._channels[tensor] = counts.pop()
        elif kernel.op_type in ("ReorderInput", "Concat"):  # Only a Conv reads these if they are padded.
            self._channels[tensor] = None
        elif source and source in self._channels:
            self._channels[tensor] = self._channels[source]

    def _first_size(self, weight: Tensor | None) -> int | None:
        shape = weight and (weight.stored_shape or self._inferred_shapes.get(weight.key))
        return shape[0] if shape and shape[0] else None

    @cached_property
    def _inferred_shapes(self) -> dict[str, list[int]]:
        """The shapes of computed tensors, for a weight whose making the engine has folded."""
        try:
            infos = onnx.shape_inference.infer_shapes(self._written.proto).graph.value_info
        except onnx.shape_inference.InferenceError:
            return {}
        return {info.name: [dim.dim_value for dim in info.type.tensor_type.shape.dim] for info in infos}


def _order_after(node: Node, order: Order) -> Order | None:
    """Return the order of a node's result, once the engine has moved a Transpose of that order past it."""
    is_reduction = node.op_type.startswith(("Reduce", "Arg"))
    if node.op_type.removeprefix("QLinear") in _FOLLOW_THEIR_INPUTS or (
        is_reduction and node.attribute("keepdims", 1)
    ):
        return order
    if not (is_reduction or node.op_type in ("Squeeze", "Unsqueeze")) or not (axes := _axes_of(node)):
        return None
    if node.op_type == "Unsqueeze":  # The new axes stay where they are.
        rank = len(order) + len(axes)
        old = [axis for axis in range(rank) if axis not in axes and axis - rank not in axes]
        moved = dict(zip(old, (old[axis] for axis in order), strict=True))
        return _plain(tuple(moved.get(axis, axis) for axis in range(rank)))
    kept = [axis for axis in order if axis not in axes and axis - len(order) not in axes]
    return _plain(tuple(map(sorted(kept).index, kept)))


def _axes_of(node: Node) -> list[int] | None:
    """Return the axes that a node adds or takes away, if they are fixed."""
    if node.op_type.startswith("Arg"):
        return [node.attribute("axis", 0)]
    if len(node.inputs) > 1 and (given := node.inputs[1]):
        return [int(axis) for chunk in read_stored(given) for axis in chunk] if given.is_fixed else None
    return list(node.attribute("axes", ()))


def _has_own_name(tensor: Tensor, node: Node | None) -> bool:
    """Whether a kernel that is named like its result has kept that result. A new one would get a suffix."""
    kernel, origin = tensor.producer, tensor.origin
    assert kernel and origin
    is_same = node is None or (node.op_type == kernel.op_type and origin in node.outputs)
    return is_same and tensor.key == origin.key


def _frame_of(tensor: Tensor) -> _Frame:
    """Return the frame of a tensor of the user's."""
    order: Order = ()
    while (node := tensor.producer) and node.inputs and (source := node.inputs[0]):
        step = () if node.op_type in _TRANSPARENT else _transposition(node)
        if step is None or (longer := _compose(step, order)) is None:
            break
        tensor, order = source, longer
    return _Frame(tensor, order)


def _order_along(start: Tensor, end: Tensor) -> Order | None:
    """Return the order that comes of the Transposes among the nodes that a kernel took in after `start`."""
    order: Order | None = ()
    while start is not end:
        if order is None or len(start.consumers) != 1:
            return None
        (node,) = start.consumers
        step = _transposition(node) if node.op_type == "Transpose" else ()
        start, order = node.outputs[0], None if step is None else _compose(order, step)
    return order


def _order_from_readers(tensor: Tensor, origin: Tensor) -> Order | None:
    """Return a tensor's order, worked back from a conversion whose result has the user's name."""
    for kernel in tensor.consumers:
        if kernel.only_converts and (step := _transposition(kernel)) is not None:
            result = kernel.outputs[0]
            later = () if lineage.is_named_after(result, origin) else _order_from_readers(result, origin)
            if later is not None:
                return _compose(later, _inverse(step))
    return None


def _transposition(node: Node) -> Order | None:
    """Return how a node that only moves or converts a tensor orders its axes, and None for any other."""
    if node.op_type == "Transpose":
        order = node.attribute("perm")
        return None if order is None else _plain(tuple(order))
    if node.proto.domain == BLOCKED_DOMAIN and node.attribute("channels_last"):
        last = _channels_last(4)
        return last if node.op_type == "ReorderOutput" else _inverse(last)
    return () if node.only_converts else None


def _has_channels_last(kernel: Node) -> bool:
    is_marked = kernel.proto.domain == _CHANNELS_LAST_DOMAIN or kernel.op_type.startswith("Nhwc")
    return is_marked or bool(kernel.attribute("channels_last"))


def _rank(kernel: Node) -> int:
    """Return the rank of a convolution's or a pooling's result, or else 0."""
    if window := kernel.attribute("kernel_shape"):
        return len(window) + 2
    weights = kernel.inputs[1:] if "Conv" in kernel.op_type else []
    return next((len(shape) for t in weights if t and len(shape := t.stored_shape or ()) > 2), 0)


def _convolutions(kernel: Node) -> list[Node]:
    return [node for node in kernel.sources if node.op_type in ("Conv", "FusedConv")]


def _is_split(tensor: Tensor) -> bool:
    kernel = tensor.producer
    if not (kernel and tensor.is_blocked) or kernel.proto.domain == BLOCKED_DOMAIN:
        return False
    if kernel.op_type == "Reshape":
        return (shape := kernel.inputs[1]) is not None and shape.stored_shape == (5,)
    return any(t and t.producer and t.producer.op_type == "Reshape" and _is_split(t) for t in kernel.inputs)


def _channels_last(rank: int) -> Order:
    return _plain((0, *range(2, rank), 1))


def _transposed(frame: _Frame, step: Order) -> _Frame | None:
    order = _compose(frame.order, step)
    return None if order is None else _Frame(frame.base, order)


def _compose(first: Order, then: Order) -> Order | None:
    if not (first and then):
        return first or then
    return _plain(tuple(first[axis] for axis in then)) if len(first) == len(then) else None


def _inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _plain(order: Order) -> Order:
    return () if order == tuple(range(len(order))) else order
