"""Activations whose own kernels are not vectorised."""

from collections.abc import Iterator

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.activations.recognition import SLOW_KERNELS, replace_regions


class SlowActivation(GraphRemedy):
    name = "slow-activation"
    cause = "The engine computes Mish, Softplus and PRelu one element at a time."
    cure = "The same function is computed by operators that have vectorised kernels."

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        return replace_regions(
            editor, lambda region: any(node.op_type in SLOW_KERNELS for node in region.nodes)
        )
