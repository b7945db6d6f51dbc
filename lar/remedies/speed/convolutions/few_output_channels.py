"""Convolutions that make too few channels to fill a block."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.convolutions.phases import interleaved, with_item
from lar.remedies.speed.tools.convolution import ALIGNMENT, BLOCK, Convolution, ConvSite, convolutions
from lar.remedies.speed.tools.sizes import size_of

# The time of a kernel that makes this many channels, relative to one that makes a single block.
_TIME_BY_CHANNELS = {2 * BLOCK: 1.0, 4 * BLOCK: 1.65}
_MIN_GAIN = 1.5
_MIN_PRODUCTS = 64
"""With fewer products for each result, putting the results in order takes more than is saved."""


class Packing(NamedTuple):
    gain: float
    axis: int
    """0 for rows, and 1 for columns."""
    phases: int


class FewOutputChannels(GraphRemedy):
    name = "few-output-channels"
    cause = "A convolution makes so few channels that most lanes of the processor's vectors stay idle."
    cure = (
        "It computes several neighbouring positions at once as further channels, which are then interleaved."
    )
    order = 68

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node, shape in convolutions(editor):
            if len(shape) != 4 or shape[0] > BLOCK or np.prod(shape[1:]) < _MIN_PRODUCTS:
                continue
            # The plain kernel, which such a convolution takes, has no idle lanes.
            if shape[1] > BLOCK and shape[1] % ALIGNMENT:
                continue
            site = ConvSite.at(editor, node)
            if site is None or site.layer.group > 1 or site.layer.weight.dtype != np.float32:
                continue
            gain, axis, phases = max(_packings(site), default=Packing(0, 0, 0))
            if gain >= _MIN_GAIN and editor.reaches_opset(10):
                packed = _packed(site.layer, axis, phases).on(editor, site.source)
                yield editor.replace(site.result, interleaved(editor, packed, packed, site, axis, phases))


def _packings(site: ConvSite) -> Iterator[Packing]:
    layer = site.layer
    for axis, (width, stride) in enumerate(zip(layer.kernel, layer.strides, strict=True)):
        length = size_of(site.result, 2 + axis)
        for channels, time in _TIME_BY_CHANNELS.items():
            phases = channels // layer.outputs
            if layer.dilations[axis] == 1 and (length is None or length >= 4 * phases):
                gain = phases * width / (width + (phases - 1) * stride) / time
                # Packing columns shortens the rows, whose padded ends the kernel computes slowly.
                yield Packing(gain * (0.8 if axis else 1), axis, phases)


def _packed(layer: Convolution, axis: int, phases: int) -> Convolution:
    """Return the convolution that has shifted copies of the filters, one for each phase."""
    stride = layer.strides[axis]
    extra, shifted = (phases - 1) * stride, []
    for offset in range(0, extra + 1, stride):
        widths = [(offset, extra - offset) if index == 2 + axis else (0, 0) for index in range(4)]
        shifted.append(np.pad(layer.weight, widths))
    return replace(
        layer,
        weight=np.concatenate(shifted),
        bias=np.tile(layer.bias, phases),
        strides=with_item(layer.strides, axis, phases * stride),
        pads=with_item(layer.pads, 2 + axis, layer.pads[2 + axis] + extra),
    )
