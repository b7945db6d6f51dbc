"""Like convolutions side by side, whose results are concatenated."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.convolutions.channel_ranges import channel_range
from lar.remedies.speed.tools.convolution import ConvSite, site_behind


class BranchesConcatenated(GraphRemedy):
    name = "branches-concatenated"
    cause = "Similar convolutions of one tensor, or of its parts, run one by one and are concatenated."
    cure = "One convolution makes all the channels, in groups if each branch reads a part."
    order = 61

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes("Concat"):
            if len(node.inputs) < 2 or node.attributes["axis"].value != 1:
                continue
            sites = [site for value in node.inputs if value and (site := site_behind(editor, value))]
            layers = [site.layer for site in sites]
            if len(sites) < len(node.inputs) or not all(layer.has_window_of(layers[0]) for layer in layers):
                continue
            if all(site.source is sites[0].source and site.layer.group == 1 for site in sites):
                source, group = sites[0].source, 1
            elif whole := _divided_tensor(editor, sites):
                source, group = whole, layers[0].group * len(layers)
            else:
                continue
            weight = np.concatenate([layer.weight for layer in layers])
            bias = np.concatenate([layer.bias for layer in layers])
            merged = replace(layers[0], weight=weight, bias=bias, group=group)
            yield editor.replace(node.outputs[0], merged.on(editor, source))


def _divided_tensor(editor: Editor, sites: list[ConvSite]) -> ir.Value | None:
    """Return the tensor whose channels the sites read in equal parts, in order and without a rest."""
    first = sites[0].layer
    if any(
        (site.layer.weight.shape, site.layer.group) != (first.weight.shape, first.group) for site in sites
    ):
        return None
    parts = [channel_range(editor, site.source) for site in sites]
    whole, width = parts[0].whole if parts[0] else None, first.inputs
    wanted = [(whole, index * width, (index + 1) * width, len(sites) * width) for index in range(len(sites))]
    return whole if parts == wanted else None
