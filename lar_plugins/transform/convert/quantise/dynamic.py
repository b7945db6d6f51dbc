"""--convert int8: weights in 8 bits, and activations quantised while the model runs."""

from collections.abc import Sequence
from functools import partial

from lar.experiment.kernels import quantise_dynamic
from lar.experiment.swaps import Replacement
from lar.graph import Node
from lar_plugins.transform.convert.quantise.base import Int8Search


class DynamicInt8(Int8Search):
    when_slower = "Convolutions are usually faster with --convert int8_static."
    min_opset = 11

    def replace(self, node: Node) -> Sequence[Replacement] | str:
        is_signed = node.op_type != "Conv"  # ConvInteger takes only unsigned weights in some builds.
        reduce_range = self.reduce_range and is_signed
        return self.through(node, partial(quantise_dynamic, is_signed=is_signed, reduce_range=reduce_range))
