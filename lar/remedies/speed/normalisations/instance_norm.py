"""InstanceNorm, spelled out. A GroupNorm is the same between two Reshapes."""

from collections.abc import Iterator

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.normalisations.recognition import normalisations
from lar.remedies.speed.tools.sizes import rank_of


class SpelledInstanceNorm(GraphRemedy):
    name = "instance-norm"
    cause = "An instance or group normalisation is spelled out, so each step passes over the whole tensor."
    cure = "It becomes one InstanceNormalization."
    order = 46

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        for found in normalisations(editor):
            channel = [1 - (rank_of(found.x) or 0)]
            if not found.is_centred or found.axes != tuple(range(channel[0] + 1, 0)):
                continue
            if sizes := found.sizes_along(channel):
                parameters = found.parameters(channel, sizes)
                scale, bias = parameters or found.neutral(sizes)
                fused = editor.op.InstanceNormalization(found.x, scale, bias, epsilon=found.epsilon)
                yield editor.replace(found.result, fused if parameters else found.scaled(fused))
