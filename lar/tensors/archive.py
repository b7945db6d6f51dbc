"""Nested values as an .npz file and a tree of plain data that refers to its arrays."""

import math
import re
import zipfile
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from lar.tensors.types import DTYPES, Array, is_exotic

# A key is a path within a zip file, which someone may unpack.
_SAFE_KEY = re.compile(r"[^\W_][\w.:-]*(/\w[\w.:-]*)*")


class Archive:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def add(self, value: Any, key: str = "") -> Any:
        """Return the tree of arrays and JSON data in lists and dicts. An array goes by `key` if it can."""
        if isinstance(value, np.ndarray):
            if key in self.arrays or key.endswith(".npy") or not _SAFE_KEY.fullmatch(key):
                key = f"_{len(self.arrays)}"
            self.arrays[key] = value.astype(str) if value.dtype == object else value
            return {"array": key, "dtype": "string" if value.dtype == object else value.dtype.name}
        if isinstance(value, Mapping):
            items = [self.add(item, f"{key}/{name}" if key else str(name)) for name, item in value.items()]
            return {"keys": list(value), "values": items}
        if isinstance(value, list | tuple):
            return [self.add(item, f"{key}/{position}") for position, item in enumerate(value)]
        value = value.item() if isinstance(value, np.generic) else value
        return {"float": repr(value)} if isinstance(value, float) and not math.isfinite(value) else value

    def write(self, file: BinaryIO) -> None:
        """Write the arrays as an .npz file. np.savez would take some keys for its own arguments."""
        with zipfile.ZipFile(file, "w") as members:
            for key, array in self.arrays.items():
                plain = array.view(f"V{array.itemsize}") if is_exotic(array) else array
                with members.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, plain, allow_pickle=False)


def unpack(tree: Any, arrays: Mapping[str, Array]) -> Any:
    """Return the value that `Archive.add` was given."""
    if isinstance(tree, list):
        return [unpack(item, arrays) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if "keys" in tree:
        return dict(zip(tree["keys"], unpack(tree["values"], arrays), strict=True))
    if "float" in tree:
        return float(tree["float"])
    array, dtype = arrays[tree["array"]], DTYPES.get(tree["dtype"])
    if dtype and dtype.kind == "string":
        return array.astype(object)
    return array.view(dtype.numpy) if dtype and not dtype.is_native else array
