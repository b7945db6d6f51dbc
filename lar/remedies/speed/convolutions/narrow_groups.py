"""Grouped convolutions whose groups fill no whole blocks."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.tools.convolution import BLOCK, ConvSite, convolutions

_MAX_GROWTH = 4
_MAX_WIDTH = 2 * BLOCK
"""Wider groups keep the plain kernel busy, so the products with zeros would not pay."""


class NarrowGroups(GraphRemedy):
    name = "narrow-groups"
    cause = "A grouped convolution misses the engine's blocked kernels, as its groups fill no whole blocks."
    cure = "Neighbouring groups are joined, with zero weights between them."
    order = 66

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node, shape in convolutions(editor):
            group = node.attributes.get_int("group", 1)
            if len(shape) != 4 or group == 1:
                continue
            outputs, inputs = shape[0] // group, shape[1]
            joined = BLOCK // math.gcd(BLOCK, outputs, inputs)
            if not 1 < joined <= _MAX_GROWTH or group % joined or joined * inputs > _MAX_WIDTH:
                continue
            if (site := ConvSite.at(editor, node)) is None:
                continue
            filters = site.layer.weight.reshape(-1, joined, outputs, inputs, *shape[2:])
            weight = np.zeros((len(filters), joined, outputs, joined, inputs, *shape[2:]), filters.dtype)
            for index in range(joined):
                weight[:, index, :, index] = filters[:, index]
            layer = replace(site.layer, weight=weight.reshape(shape[0], -1, *shape[2:]), group=len(filters))
            yield editor.replace(site.result, layer.on(editor, site.source))
