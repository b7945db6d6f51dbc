"""--convert int8: weights in 8 bits, and activations quantised while the model runs."""

from collections.abc import Sequence
from typing import Any, ClassVar

from lar import EngineError
from lar.experiment.kernels import quantise_dynamic, saturates
from lar.experiment.swaps import Replacement
from lar.graph import Node
from lar_plugins.transform.convert.kind import Conversion
from lar_plugins.transform.convert.quantise.base import WeightSearch
from lar_plugins.transform.convert.quantise.single import Adopter, alone, obstacle


class DynamicInt8(WeightSearch):
    default_bounds: ClassVar = {"min_snr": 20}
    default_bounds_for_scores: ClassVar = {"max_kl": 0.02}
    when_slower = "Convolutions are usually faster with --convert int8_static."
    min_opset = 11

    def __init__(self, job: Conversion) -> None:
        super().__init__(job)
        self._adopter, self._reduce_range = Adopter(job.store), saturates(job.run.engine)

    def replace(self, node: Node) -> Sequence[Replacement] | str:
        if reason := obstacle(node):
            return reason
        is_signed = node.op_type != "Conv"  # ConvInteger takes only unsigned weights in some builds.
        try:
            result = quantise_dynamic(
                alone(node), is_signed=is_signed, reduce_range=self._reduce_range and is_signed
            )
        except EngineError as error:
            return f"the quantiser fails on it: {error.details[0]}"
        return self._adopter.adopt(node, result.graph)

    def settings(self) -> dict[str, Any]:
        return {"per_channel": True, "reduce_range": self._reduce_range}
