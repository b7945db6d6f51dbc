"""RMSNorm, spelled out. An L2 normalisation is the same but for a constant factor."""

from collections.abc import Iterator

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.normalisations.recognition import normalisations


class SpelledRmsNorm(GraphRemedy):
    name = "rms-norm"
    cause = "An RMS or L2 normalisation is spelled out, so that each step passes over the whole tensor."
    cure = "It becomes one RMSNormalization."
    order = 47

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for found in normalisations(editor):
            if not found.is_centred and (fused := found.as_layer()):
                yield editor.replace(found.result, fused)
