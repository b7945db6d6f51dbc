"""The forms of a node whose weights are int8, with a scale for each channel."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from lar.experiment.ranges import ValueRange
from lar.experiment.swaps import Replacement
from lar.graph import Node, Tensor
from lar.tensors import Array
from lar_plugins.transform.convert.quantise.single import Adopter
from lar_plugins.transform.convert.weights import WeightView, view_of, weights_of

FLOAT = onnx.TensorProto.FLOAT
_MAX_BIAS = 2.0**30
"""A bias in int32 must leave room for the sum that is added to it."""


class Grid(NamedTuple):
    """The 256 values that a tensor is rounded to."""

    scale: float
    zero_point: int | None
    """That of uint8, or None for symmetric int8."""

    @classmethod
    def over(cls, span: ValueRange, *, is_symmetric: bool) -> "Grid":
        step = span.magnitude / 127 if is_symmetric else (span.high - span.low) / 255
        scale = float(np.float32(step)) if step > 1e-30 else 1.0
        return cls(scale, None if is_symmetric else round(-span.low / scale))

    def within(self, span: ValueRange) -> "Grid":
        """Return the grid with no value outside the span, which a rounded zero point leads to."""
        if not self.zero_point or self.zero_point == 255:
            return self
        step = min(-span.low / self.zero_point, span.high / (255 - self.zero_point))
        return self._replace(scale=float(np.nextafter(np.float32(step), np.float32(0))))


def channel_axis(node: Node, view: WeightView) -> int:
    """Return the axis of a weight along which each slice makes other outputs, and so has its own scale."""
    axes = {"Conv": 0, "EmbedLayerNormalization": 0, "ConvTranspose": 1, "GRU": 1, "LSTM": 1, "RNN": 1}
    axes |= {"Gather": node.attribute("axis", 0), "Gemm": 1 - node.attribute("transB", 0)}
    return int(axes.get(node.op_type, -1)) % len(view.shape)


class Int8Forms:
    """Makes replacements. A weight that several of them round alike is stored once."""

    def __init__(self, adopter: Adopter) -> None:
        self._adopter = adopter
        self._peaks: dict[tuple[Tensor, int], Array] = {}
        self._levels: dict[tuple[Tensor, int, bytes], onnx.TensorProto] = {}

    def in_float(self, node: Node) -> Replacement:
        """Return the node with int8 weights that the engine widens as it loads, so it runs as it did.

        DequantizeLinear would be run each time, and would keep the engine from its quickest float kernels.
        """
        form, views = _Form(self._adopter, node), weights_of(node)
        for position, view in views.items():
            scales = self._scales(node, view, 127)
            levels = self._stored(form, view, scales)
            spread = [-1 if axis == channel_axis(node, view) else 1 for axis in range(len(view.shape))]
            factors = form.store(f"{levels}_factors", scales.reshape(spread))
            if node.op_type == "Gather":  # A table stays small in memory too.
                indices, axis = node.proto.input[1], channel_axis(node, view)
                levels, factors = (
                    form.add("Gather", [t, indices], "rows", axis=axis) for t in (levels, factors)
                )
                form.message.op_type = "Mul"
                del form.message.attribute[:]
                form.message.input[:] = form.add("Cast", [levels], "float", to=FLOAT), factors
            else:
                wide = form.add("Cast", [levels], "float", to=FLOAT)
                form.message.input[position] = form.add("Mul", [wide, factors], "scaled")
        return form.finished()

    def in_integers(
        self, node: Node, source: Grid, output: Grid | None, top: int, *, is_rounded: bool = False
    ) -> Replacement:
        """Return the node between QuantizeLinear and DequantizeLinear, which the engine fuses with it.

        `source` is the grid of its input, which is rounded here unless it `is_rounded` already. `top` is the
        greatest level of a weight.
        """
        form, (view,) = _Form(self._adopter, node), weights_of(node).values()
        if not is_rounded:
            form.message.input[0] = form.round(node.proto.input[0], source)
        scales = self._scales(node, view, top)
        if node.inputs[2:] and source.zero_point is not None and (bias := view_of(node.inputs[2])):
            shifts = bias.read().astype(np.float64)
            scales = np.maximum(scales, np.abs(shifts) / source.scale / _MAX_BIAS).astype(np.float32)
            steps = np.maximum(scales * np.float32(source.scale), np.finfo(np.float32).tiny)
            levels = form.store(f"{bias.stored.key}_int32", np.rint(shifts / steps).astype(np.int32))
            form.message.input[2] = form.widen(levels, steps, np.int32, 0)
        levels = self._stored(form, view, scales)
        form.message.input[1] = form.widen(levels, scales, np.int8, channel_axis(node, view))
        return form.finished(output)

    def with_rounded_output(self, node: Node, output: Grid | None) -> Replacement:
        return _Form(self._adopter, node).finished(output)

    def shielded(self, node: Node, replacement: Replacement) -> Replacement:
        """Return a float layer with a copy of its input before it.

        The engine would otherwise quantise the weights of a layer between two quantised ones, by one scale.
        """
        form = _Form(self._adopter, node)
        *before, last = replacement.nodes
        form.message.CopyFrom(last)
        form.message.input[0] = form.add("Sum", [last.input[0]], "copy")
        return Replacement([*before, *form.finished().nodes], replacement.weights)

    def _scales(self, node: Node, view: WeightView, top: int) -> Array:
        axis = channel_axis(node, view)
        if (key := (view.stored, view.axes[axis])) not in self._peaks:
            others = tuple(n for n in range(len(view.shape)) if n != axis)
            self._peaks[key] = np.abs(view.read()).max(others)
        return np.maximum(self._peaks[key] / np.float32(top), np.float32(1e-20))

    def _stored(self, form: "_Form", view: WeightView, scales: Array) -> str:
        """Return the name of the weight's levels. They are stored as it was, so tied layers share them."""
        axis, stored = view.axes[channel_axis(form.node, view)], view.stored
        if (key := (stored, axis, scales.tobytes())) not in self._levels:
            values = view.read().transpose(np.argsort(view.axes))
            levels = np.rint(values / scales.reshape([-1 if n == axis else 1 for n in range(values.ndim)]))
            name = self._adopter.name(stored.scope.graph, f"{stored.key}_int8", key)
            self._levels[key] = self._adopter.store.add(name, levels.astype(np.int8))
        form.weights.append(self._levels[key])
        if list(view.axes) == sorted(view.axes):
            return self._levels[key].name
        return form.add("Transpose", [self._levels[key].name], "transposed", perm=view.axes)


class _Form:
    """A copy of a node, and what is added round it."""

    def __init__(self, adopter: Adopter, node: Node) -> None:
        self.node, self.message, self.weights = node, onnx.NodeProto(), list[onnx.TensorProto]()
        self.message.CopyFrom(node.proto)
        self._adopter, self._nodes = adopter, list[onnx.NodeProto]()
        self._name: Callable[[str, object], str] = lambda *wish: adopter.name(node.scope.graph, *wish)

    def store(self, name: str, values: Array) -> str:
        name = self._name(name, (values.dtype, values.shape, values.tobytes()))
        self.weights.append(self._adopter.store.add(name, values))
        return name

    def add(self, op_type: str, inputs: list[str], role: str, **attributes: object) -> str:
        """Add a node, whose result is named after its first input and its role."""
        name = self._name(f"{inputs[0]}_{role}", (op_type, *inputs, *attributes.items(), self.node.scope))
        self._nodes.append(helper.make_node(op_type, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def widen(self, levels: str, scales: Array, dtype: type, axis: int) -> str:
        parameters = [self.store(f"{levels}_scale", scales)]
        if dtype is np.int8:  # The engine's integer kernels want it spelt out.
            parameters.append(self.store(f"zeros_{len(scales)}", np.zeros(len(scales), dtype)))
        return self.add("DequantizeLinear", [levels, *parameters], "dq", axis=axis)

    def round(self, tensor: str, grid: Grid) -> str:
        zero = np.array(0, np.int8) if grid.zero_point is None else np.array(grid.zero_point, np.uint8)
        scale = self.store(f"{tensor}_scale", np.array(grid.scale, np.float32))
        parameters = [scale, self.store(f"{zero.dtype}_{zero}", zero)]
        return self.add(
            "DequantizeLinear", [self.add("QuantizeLinear", [tensor, *parameters], "q"), *parameters], "dq"
        )

    def finished(self, output: Grid | None = None) -> Replacement:
        self._nodes.append(self.message)
        if output:
            result = self.message.output[0]
            self.message.output[0] = self._name(f"{result}_raw", self.node)
            self.round(self.message.output[0], output)
            self._nodes[-1].output[0] = result
        return Replacement(self._nodes, self.weights)
