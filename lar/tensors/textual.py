"""Values written as text: JSON files and literals."""

import ast
import math
from pathlib import Path
from typing import Any

import numpy as np

from lar import text
from lar.errors import UsageError
from lar.tensors.convert import conform
from lar.tensors.types import DTYPES, Port

MAX_JSON_BYTES = 10**9

_WORDS = {"true": True, "false": False, "null": None, "nan": math.nan, "inf": math.inf, "infinity": math.inf}


def read_json(path: Path) -> Any:
    import json

    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in pairs:
            if key in entries:
                raise UsageError(f"{path} has the key {key!r} twice")
            entries[key] = value
        return entries

    if path.stat().st_size > MAX_JSON_BYTES:
        raise UsageError(f"{path} is over the limit of 1 GB for JSON", "Save the tensors as .npy or .npz.")
    try:
        # Not orjson: it refuses the NaN and Infinity that Python's json writes, and a byte order mark.
        return json.loads(path.read_bytes(), object_pairs_hook=refuse_repeats)
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from error
    except RecursionError as error:
        raise UsageError(f"{path} is nested too deeply to be a tensor") from error


class _SpellConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        if node.id.lower() not in _WORDS:
            raise ValueError(f"{node.id} is not a number; put text in double quotes")
        return ast.Constant(_WORDS[node.id.lower()])


def parse_literal(source: str) -> Any:
    """Parse numbers, strings and nested lists, as JSON or Python writes them. Nothing is evaluated."""
    try:
        tree = _SpellConstants().visit(ast.parse(source.strip(), mode="eval"))
    except SyntaxError as error:
        raise ValueError(error.msg) from error
    except (RecursionError, MemoryError) as error:
        raise ValueError("it is nested too deeply") from error
    try:
        return ast.literal_eval(tree)
    except (ValueError, TypeError) as error:
        raise ValueError("expected numbers or strings in lists, with commas between them") from error


def unwrap_raw(entry: dict[str, Any], port: Port, origin: str) -> Any:
    """Turn `{"shape": ..., "type": ..., "raw": ...}` into what it stands for. Only `raw` is needed."""
    where = f"{origin}, entry {port.name}"
    if "raw" not in entry or entry.keys() - {"shape", "type", "raw"}:
        found = text.listing([str(key) for key in entry]) or "none"
        raise UsageError(f"{where}: expected the keys shape, type and raw, but found {found}")
    dtype = DTYPES.get(str(entry["type"]).lower()) if "type" in entry else port.dtype
    if dtype is None:
        raise UsageError(f"{where}: unknown type {entry.get('type')!r}", f"{port.name} takes {port}.")
    claimed = Port(f"the entry {port.name}" if "type" in entry else port.name, dtype, None)
    values = conform(entry["raw"], claimed, origin)
    assert isinstance(values, np.ndarray)
    if "shape" not in entry:
        return values
    shape = entry["shape"]
    if not isinstance(shape, list) or not all(map(_is_size, shape)):
        raise UsageError(f"{where}: the shape {shape!r} is not a list of sizes")
    shape = [int(dim) for dim in shape]
    if math.prod(shape) != values.size:
        raise UsageError(
            f"{where}: the shape {text.shape(shape)} needs {text.count(math.prod(shape), 'value')}, "
            f"but raw has {values.size:,}"
        )
    return values.reshape(shape)


def _is_size(dim: Any) -> bool:
    return type(dim) in (int, float) and 0 <= dim < 2**63 and dim == int(dim)
