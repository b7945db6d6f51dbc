"""Faults in how a file stores its weights, which a working copy has shed by being read."""

from collections.abc import Sequence

from lar.engine import Source
from lar.engine.settings import on_cpu
from lar.errors import EngineError, ModelError
from lar.onnxfile.diagnosis import open_onnx
from lar.onnxfile.outline import read_locations
from lar.onnxfile.skeleton import locate_data
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair
from lar.remedies.tools.weight_files import lacks_weights
from lar.remedies.working_copy import WorkingCopy

MAX_FILE_BYTES = 2**31


class WeightsOutOfReach(Repair):
    name = "weights-out-of-reach"
    cause = "The engine cannot read some of the model's weights where they lie."
    cure = "Small constants are now within the model, and the rest is in one file beside it."
    order = 6
    is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        path = self.job.path
        with open_onnx(path) as message:
            locations = sorted(read_locations(message))
        if {self.name, "weights-elsewhere"} & self.job.applied or lacks_weights(model.proto):
            return []
        if path.stat().st_size >= MAX_FILE_BYTES:
            return [Change(detail="They were all within the model, which protobuf reads only up to 2 GiB.")]
        if not locations:
            return []
        for location in locations:
            try:
                locate_data(path, location)
            except ModelError:
                return [Change(detail=f"{location} is not in the model's folder.")]
        try:
            on_cpu(model.engine).open(Source(path), optimize=False, purpose="stepping")
        except EngineError as error:
            if "Cannot parse data from external tensors" in str(error):
                return [Change(detail="Shape inference needs a constant that was stored apart.")]
        return []
