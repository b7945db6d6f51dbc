"""Activations that an exporter has written as their formulas."""

from collections.abc import Iterator

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.activations.recognition import SLOW_KERNELS, replace_regions
from lar.remedies.speed.activations.regions import Region


class ActivationSpelledOut(GraphRemedy):
    name = "activation-spelled-out"
    cause = "An activation is spelled out, so each step passes over the whole tensor."
    cure = "It is written in the form that the engine runs in one pass, or within the convolution before it."

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        return replace_regions(editor, _is_spelled_out)


def _is_spelled_out(region: Region) -> bool:
    return len(region.nodes) > 1 and all(node.op_type not in SLOW_KERNELS for node in region.nodes)
