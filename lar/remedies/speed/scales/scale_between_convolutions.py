"""Constant scales and shifts that interrupt the blocked layout."""

from collections.abc import Iterator

import numpy as np

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.activations.gelu import nodes_of_fused_gelus
from lar.remedies.speed.tools.convolution import ALIGNMENT, Convolution, is_blocked
from lar.remedies.speed.tools.scaling import is_storable, scalings
from lar.remedies.speed.tools.sizes import size_of


class ScaleBetweenConvolutions(GraphRemedy):
    name = "scale-between-convolutions"
    cause = "A scale or shift that no layer can absorb makes the engine leave its blocked layout and return."
    cure = "It is computed by a depthwise 1×1 convolution, which stays in that layout."
    order = 64

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for run in scalings(editor, nodes_of_fused_gelus(editor)):
            channels = size_of(run.source, 1)
            if not channels or channels % ALIGNMENT or run.shifts_far or not is_blocked(run.source):
                continue
            # The engine does this itself for a BatchNormalization, and fuses x * Sigmoid(k * x).
            kinds, readers = [node.op_type for node in run.nodes], run.result.consumers()
            if kinds == ["BatchNormalization"] or any(node.op_type == "Sigmoid" for node in readers):
                continue
            constants = run.per_channel(1, 4, channels)
            if constants and readers and is_storable(*constants, dtype=np.dtype(np.float32)):
                yield editor.replace(run.result, Convolution.per_channel(*constants).on(editor, run.source))
