"""safetensors files. The library checks the header, and lar maps the values, since numpy lacks some types."""

import math
from pathlib import Path

import safetensors

from lar.errors import UsageError
from lar.tensors.stored import ArrayHeader, MappedArray, StoredArray
from lar.tensors.types import DTYPES

_TYPES = {
    "BOOL": "bool",
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "C64": "complex64",
}


def open_safetensors(path: Path) -> dict[str, StoredArray]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            headers = {name: (each.get_dtype(), tuple(each.get_shape())) for name, each in slices.items()}
    except (OSError, safetensors.SafetensorError) as error:
        raise UsageError(f"{path} is not a safetensors file, or it is cut short", str(error)) from error
    # The library has checked that the tensors fill the end of the file without a gap.
    arrays: dict[str, StoredArray] = {}
    offset = path.stat().st_size
    for name, (stored_type, shape) in reversed(headers.items()):
        if stored_type not in _TYPES:
            raise UsageError(f"{name} in {path} is of the type {stored_type}, which lar does not read")
        dtype = DTYPES[_TYPES[stored_type]].numpy
        offset -= math.prod(shape) * dtype.itemsize
        arrays[name] = MappedArray(path, f"{name} in {path}", ArrayHeader(shape, dtype, offset))
    return dict(reversed(arrays.items()))
