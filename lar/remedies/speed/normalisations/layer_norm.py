"""LayerNorm, spelled out."""

from collections.abc import Iterator

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.normalisations.recognition import normalisations


class SpelledLayerNorm(GraphRemedy):
    name = "layer-norm"
    cause = "A layer normalisation is spelled out, so that each of its steps passes over the whole tensor."
    cure = "It becomes one LayerNormalization."
    order = 45

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for found in normalisations(editor):
            if found.is_centred and (fused := found.as_layer()):
                yield editor.replace(found.result, fused)
