"""Conv and ConvTranspose. Each is the other's gradient, and their filters' gradients are alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lar.graph import Backward, Gradients, Ref
from lar_plugins.transform.train.rules.common import (
    count,
    counting,
    integers,
    join,
    rank,
    reshape,
    rule,
    shaped_like,
    swap,
    total,
)

TO_THE_END = 2**63 - 1


class Windows:
    """How the filter slides over the image, which is a Conv's input and a ConvTranspose's output."""

    def __init__(self, b: Backward, image: Ref, result: Ref) -> None:
        node, self.axes = b.node, rank(b, image) - 2
        kernel = node.attribute("kernel_shape") or b.dims(b.inputs[1])[2:]
        self.kernel = [size for size in kernel if isinstance(size, int)]
        if len(self.kernel) < self.axes:
            raise NotImplementedError("the size of its filter is not fixed")
        self.strides: list[int] = node.attribute("strides", [1] * self.axes)
        self.dilations: list[int] = node.attribute("dilations", [1] * self.axes)
        self.groups: int = node.attribute("group", 1)
        self.image, self.result = image, result

        reach = [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)]
        self.span = b("Add", b("Mul", b("Sub", b.shape(result, 2), 1), self.strides), reach)
        """The distance from the first window's start to the last one's end."""
        excess, mode = b("Sub", self.span, b.shape(image, 2)), node.attribute("auto_pad", b"NOTSET")
        pads = node.attribute("pads", [0] * 2 * self.axes) if mode == b"NOTSET" else [0] * 2 * self.axes
        self.before = b.constant(pads[: self.axes], "int64")
        if mode.startswith(b"SAME") or node.attribute("output_shape"):
            padding = b("Max", b("Add", excess, node.attribute("output_padding", [0])), 0)
            self.before = b("Div", padding if mode == b"SAME_UPPER" else b("Add", padding, 1), 2)
        elif node.op_type == "Conv" and set(self.strides) == {1}:
            excess = b("Add", self.before, pads[self.axes :])  # Known whatever the image's size.
        self.after = b("Sub", excess, self.before)
        """The padding that the windows cover. It is negative where the last one ends within the image."""

    @property
    def settings(self) -> dict[str, Any]:
        return {"strides": self.strides, "dilations": self.dilations, "group": self.groups}

    def pads(self, b: Backward) -> Ref:
        """Return the pads that extend the image to the span."""
        return join(b, [0, 0], self.before, [0, 0], self.after)


@rule("Conv")
def conv(b: Backward) -> Gradients:
    x, filters = b.inputs[:2]
    windows = Windows(b, x, b.outputs[0])
    before, after = integers(b, windows.before), integers(b, windows.after)
    if before is not None and after is not None and min(after) >= 0:
        by_x = b("ConvTranspose", b.grad, filters, pads=before + after, **windows.settings)
    else:
        by_x = b("Pad", b("ConvTranspose", b.grad, filters, **windows.settings), b("Neg", windows.pads(b)))
    return [by_x, _by_filters(b, windows, _padded(b, windows, x), b.grad), _by_bias(b)]


@rule("ConvTranspose")
def conv_transpose(b: Backward) -> Gradients:
    x, filters = b.inputs[:2]
    windows = Windows(b, b.outputs[0], x)
    padded = _padded(b, windows, b.grad)
    return [b("Conv", padded, filters, **windows.settings), _by_filters(b, windows, padded, x), _by_bias(b)]


def _padded(b: Backward, windows: Windows, image: Ref) -> Ref:
    pads = windows.pads(b)
    return image if set(integers(b, pads) or [1]) == {0} else b("Pad", image, pads)


def _by_bias(b: Backward) -> Ref:
    return total(b, b.grad, [0, *range(2, rank(b, b.outputs[0]))], keep=False)


def _by_filters(b: Backward, windows: Windows, padded: Ref, result: Ref) -> Ref:
    """Multiply the result's channels by what each tap of the filter meets in the image.

    A Conv with the result as its filter would do too, but leaves the engine products of only a few columns.
    """
    groups, taps = [windows.groups], [math.prod(windows.kernel)]
    batch, places = b.shape(windows.image, 0, 1), count(b, windows.result, 2)
    depth, height = (b("Div", b.shape(v, 1, 2), groups) for v in (windows.image, windows.result))
    rows = b("Mul", batch, places)

    def by_channel(value: Ref, channels: Ref) -> Ref:
        turned = b("Transpose", reshape(b, value, batch, b("Mul", groups, channels), places), perm=[1, 0, 2])
        return reshape(b, turned, groups, channels, rows)

    if taps == [1]:
        pixels = by_channel(_met_by(b, windows, padded, [0] * windows.axes), depth)
        products = b("MatMul", by_channel(result, height), swap(b, pixels, 3, 1, 2))
    elif windows.groups > 1 and b.dims(b.inputs[1])[1] == 1:
        # Depthwise filters have no runs of channels to gather.
        grads, layout = reshape(b, result, batch, groups, height, places), join(b, batch, groups, [1], places)
        met = (reshape(b, _met_by(b, windows, padded, tap), layout) for tap in np.ndindex(*windows.kernel))
        by_item = b("Concat", *(total(b, b("Mul", grads, pixels), [3]) for pixels in met), axis=3)
        products = total(b, by_item, [0])
    else:
        # With the channels last, a window is gathered in runs, not by the element.
        pixels = reshape(b, padded, batch, groups, depth, b("ReduceProd", windows.span))
        pixels = b("Gather", b("Transpose", pixels, perm=[1, 0, 3, 2]), _taps(b, windows), axis=2)
        products = b(
            "MatMul", by_channel(result, height), reshape(b, pixels, groups, rows, b("Mul", taps, depth))
        )
        products = swap(b, reshape(b, products, b("Mul", groups, height), taps, depth), 3, 1, 2)
    return shaped_like(b, products, b.inputs[1])


def _met_by(b: Backward, windows: Windows, padded: Ref, tap: Sequence[int]) -> Ref:
    """Return the elements that one tap of the filter meets."""
    if set(windows.kernel + windows.strides) == {1}:
        return padded
    along = list(zip(tap, windows.kernel, windows.dilations, strict=True))
    starts = [index * gap for index, _, gap in along]
    ends = [(index + 1 - size) * gap or TO_THE_END for index, size, gap in along]
    return b("Slice", padded, starts, ends, list(range(2, windows.axes + 2)), windows.strides)


def _taps(b: Backward, windows: Windows) -> Ref:
    """Return the flat position in the padded image for each place of the window, and each tap within it."""
    flat = None
    for axis, (size, stride, gap) in enumerate(
        zip(windows.kernel, windows.strides, windows.dilations, strict=True)
    ):
        starts = b("Mul", counting(b, b.shape(windows.result, axis + 2, axis + 3)), stride)
        offsets = np.arange(0, size * gap, gap).reshape([-1] + [1] * (windows.axes - axis - 1))
        starts = b("Reshape", starts, [-1] + [1] * (2 * windows.axes - axis - 1))
        along = b("Add", starts, b.constant(offsets, "int64"))
        flat = along if flat is None else b("Add", b("Mul", flat, b("Gather", windows.span, axis)), along)
    assert flat
    return flat
