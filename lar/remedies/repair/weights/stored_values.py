"""Weights whose values are not stored as their type and their shape demand."""

import math
from collections.abc import Sequence

import numpy as np
import onnx

from lar.experiment.drafts import bytes_of
from lar.graph.normalize import model_tensors
from lar.graph.weights import fill
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair, Unrepairable
from lar.remedies.tools.weight_files import place_of
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import DTYPES

_FIELDS = ("float_data", "double_data", "int32_data", "int64_data", "uint64_data")
_AGAIN = (
    "An edit has changed its shape or its type, and not its values. Undo that, or export the model again."
)


class StoredValues(Repair):
    name = "weights-in-wrong-field"
    cause = "A weight's values are in the field of another type, or in two fields."
    cure = "The same values are now stored once, in its own type."
    order = 8
    is_for_invalid = settles_meaning = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        for stored in model_tensors(model.proto):
            dtype = DTYPES.get(stored.data_type)
            if not dtype or dtype.kind not in ("bool", "integer", "float") or dtype.bits < 8:
                continue
            inner, needed = str(len(stored.raw_data) or ""), bytes_of([stored])
            if (length := place_of(stored).get("length", inner)) not in ("", str(needed)):
                fault = f"the weight {stored.name} has {length} bytes, but its shape and type take {needed}"
                raise Unrepairable(fault, _AGAIN)
            filled = [field for field in _FIELDS if len(getattr(stored, field))]
            own = onnx.helper.tensor_dtype_to_field(stored.data_type)
            if len(filled) == 1 and not stored.external_data and (stored.raw_data or filled != [own]):
                fill(stored, _content(stored, filled[0], own))
                changes.append(Change(detail=f"{stored.name} is {dtype.name}, and was in {filled[0]}."))
        return changes


def _content(stored: onnx.TensorProto, field: str, own: str) -> bytes:
    """Return the bytes of the values that a field holds, if they are exactly of the tensor's type."""
    values = np.array(getattr(stored, field))
    dtype = DTYPES[stored.data_type].numpy
    is_narrow_float = dtype.kind not in "iub" and dtype.itemsize < 4
    if field == own and is_narrow_float:  # Those are kept as their bits.
        values = values.astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
    is_kept = np.array_equal(converted.astype(values.dtype), values, equal_nan=True)
    is_exact = is_kept and values.size == math.prod(stored.dims)
    if not is_exact or stored.raw_data not in (b"", converted.tobytes()):
        raise Unrepairable(
            f"the values of the weight {stored.name} do not fit its type and its shape", _AGAIN
        )
    return converted.tobytes()
