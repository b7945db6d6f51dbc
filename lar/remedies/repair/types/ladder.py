"""Which element types hold the values of which."""

from collections.abc import Iterable

import numpy as np

from lar.engine.schemas import Formal
from lar.remedies.opsets.fit import schema_type
from lar.tensors import DTYPES, Array, DType

BOOL, INT32, INT64 = DTYPES["bool"], DTYPES["int32"], DTYPES["int64"]
FLOAT16, FLOAT32, FLOAT64 = DTYPES["float16"], DTYPES["float32"], DTYPES["float64"]
_NAMES = "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64"
NUMBERS = [DTYPES[name] for name in _NAMES.split()]
"""The types between which a Cast changes no meaning, the narrowest of each kind first."""
_DIGITS = {"float16": 11, "bfloat16": 8, "float32": 24, "float64": 53}


def is_float(dtype: DType) -> bool:
    return dtype.kind == "float"


def holds(wide: DType, narrow: DType) -> bool:
    """Return whether each value of one type is exactly a value of the other."""
    if wide == narrow or narrow == BOOL:
        return True
    if is_float(narrow):
        return is_float(wide) and wide.bits > narrow.bits
    if is_float(wide):
        return narrow.bits <= _DIGITS[wide.name]
    return wide != BOOL and np.can_cast(narrow.numpy, wide.numpy)


def fits(values: Array, dtype: DType) -> bool:
    """Return whether these values survive a Cast: exactly, or between floats up to rounding."""
    with np.errstate(all="ignore"):
        cast = values.astype(dtype.numpy)
        if not (is_float(dtype) and is_float(DTYPES[values.dtype.name])):
            return bool(
                np.array_equal(cast.astype(values.dtype), values) and np.all((cast < 0) == (values < 0))
            )
        before, after = values.astype(np.float64), cast.astype(np.float64)
    is_finite = np.isfinite(before)
    error, peak = np.abs(after[is_finite] - before[is_finite]), np.abs(before[is_finite]).max(initial=0)
    return bool(np.all(error <= peak * 2.0 ** -_DIGITS[dtype.name]))


def common(types: Iterable[DType], among: Iterable[DType] = NUMBERS) -> DType | None:
    """Return the narrowest type that holds them all. Wide integers beside a float go to float32 at least."""
    types = list(types)
    if any(map(is_float, types)):
        types = [each if is_float(each) or holds(FLOAT32, each) else FLOAT32 for each in types]
    return next((wide for wide in among if all(holds(wide, each) for each in types)), None)


def allowed_by(formal: Formal) -> list[DType]:
    return [each for each in NUMBERS if schema_type(each.code) in formal.types]


def sole_type(formal: Formal) -> DType | None:
    return next(iter(allowed_by(formal)), None) if len(formal.types) == 1 else None
