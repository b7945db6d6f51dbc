"""A pointwise convolution of a Concat, one of whose parts was just enlarged."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.convolutions.resizing import Enlarging
from lar.remedies.speed.tools.convolution import ConvSite
from lar.remedies.speed.tools.sizes import size_of


class EnlargedBranch(GraphRemedy):
    name = "enlarged-branch"
    cause = "A 1×1 convolution reads a Concat of which one part was just enlarged, as in a feature pyramid."
    cure = "That part is convolved while it is small, and is then enlarged and added to the rest."
    order = 61

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for node in editor.nodes("Concat"):
            parts, joined = list(filter(None, node.inputs)), node.outputs[0]
            if len(parts) != 2 or node.attributes["axis"].value != 1 or joined.is_graph_output():
                continue
            first, last = (Enlarging.of(editor, part) for part in parts)
            enlarging, other = (first, parts[1]) if first else (last, parts[0])
            if enlarging is None or not (channels := size_of(enlarging.small, 1)):
                continue
            names: list[str] = []
            for site in _pointwise_readers(editor, joined):
                total = _summed(editor, site, enlarging, other, channels, is_first=first is not None)
                names += editor.replace(site.result, total).nodes
            if names:
                yield Change(names)


def _pointwise_readers(editor: Editor, value: ir.Value) -> list[ConvSite]:
    """Return the readers of a tensor, if all of them are pointwise convolutions."""
    sites = [site for reader in value.consumers() if (site := ConvSite.at(editor, reader))]
    are_pointwise = all(site.layer.is_pointwise and site.layer.group == 1 for site in sites)
    return sites if are_pointwise and len(sites) == len(value.consumers()) else []


def _summed(
    editor: Editor, site: ConvSite, enlarging: Enlarging, other: ir.Value, channels: int, *, is_first: bool
) -> ir.Value:
    layer = site.layer
    first, second = np.split(layer.weight, [channels if is_first else layer.inputs - channels], axis=1)
    for_small, for_other = (first, second) if is_first else (second, first)
    small = replace(layer, weight=for_small.copy(), bias=np.zeros_like(layer.bias)).on(
        editor, enlarging.small
    )
    rest = replace(layer, weight=for_other.copy()).on(editor, other)
    return editor.op.Add(rest, enlarging.on(editor, small))
