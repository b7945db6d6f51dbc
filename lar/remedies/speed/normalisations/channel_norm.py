"""A normalisation over an axis that is not the last, as ConvNeXt has over its channels."""

from collections.abc import Iterator

import numpy as np

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.normalisations.recognition import normalisations
from lar.remedies.speed.tools.sizes import rank_of


class SpelledChannelNorm(GraphRemedy):
    name = "channel-norm"
    cause = (
        "A normalisation over the channels is spelled out, so that each step passes over the whole tensor."
    )
    cure = "It becomes one LayerNormalization or RMSNormalization between two Transposes."
    order = 48

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for found in normalisations(editor):
            rank, axes = rank_of(found.x), found.axes
            if not rank or axes == tuple(range(-len(axes), 0)):
                continue
            if not (sizes := found.sizes_along(axes)) or not found.has_operator():
                continue
            order = [axis + rank for axis in (*(axis for axis in range(-rank, 0) if axis not in axes), *axes)]
            parameters = found.parameters(axes, sizes)
            turned = editor.op.Transpose(found.x, perm=order)
            normalised = found.over_last_axes(turned, *(parameters or found.neutral(sizes)))
            fused = editor.op.Transpose(normalised, perm=np.argsort(order).tolist())
            yield editor.replace(found.result, fused if parameters else found.scaled(fused))
