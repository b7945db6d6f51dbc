"""A value in words."""

from typing import Any

import numpy as np

from lar import text
from lar.tensors import Array, Value, describe_value

FIRST_VALUES = 6
WHOLE_UP_TO = 100
"""Elements. A larger output is summarised."""
MAX_TEXT = 60
_CHUNK = 2**16


def type_and_shape(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return f"{'string' if value.dtype == object else value.dtype.name} {text.shape(value.shape)}"
    if isinstance(value, list) and value:
        return f"sequence of {describe_value(value)}"
    return f"map of {describe_value(value)}" if isinstance(value, dict) else describe_value(value)


def statistics(value: Value) -> dict[str, float]:
    """Return statistics of a numeric tensor's finite elements, with counts of the others."""
    if not isinstance(value, np.ndarray) or value.dtype.kind in "Oc":  # Strings and complex numbers.
        return {}
    flat, lows, highs, total, nans, finite = value.reshape(-1), [], [], 0.0, 0, 0
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK].astype(np.float64)
            if not np.isfinite(chunk.sum()):
                nans += int(np.isnan(chunk).sum())
                chunk = chunk[np.isfinite(chunk)]
            if chunk.size:
                lows.append(float(chunk.min()))
                highs.append(float(chunk.max()))
                total, finite = total + float(chunk.sum()), finite + chunk.size
    found = {"min": min(lows), "max": max(highs), "mean": total / finite} if finite else {}
    others = {"nan": nans, "inf": flat.size - finite - nans}
    return found | {name: count for name, count in others.items() if count}


def figures(value: Value) -> str:
    return " ".join(f"{name}={text.number(figure)}" for name, figure in statistics(value).items())


def first_values(value: Value, most: int = FIRST_VALUES) -> str:
    items = _items(value, most + 1)
    shown = [*items[:most], "..."] if len(items) > most else items
    return f"[{', '.join(shown)}]"


def whole(value: Value) -> list[str] | None:
    """Return the lines that show all of a small value."""
    if isinstance(value, np.ndarray) and value.size <= WHOLE_UP_TO:
        return np.array2string(value, 100, separator=", ", formatter={"all": _element}).splitlines()
    items = _items(value, WHOLE_UP_TO + 1)
    return [first_values(value, WHOLE_UP_TO)] if len(items) <= WHOLE_UP_TO else None


def _items(value: Value | Array, most: int) -> list[str]:
    if isinstance(value, np.ndarray):
        return [_element(item) for item in value.flat[:most]]
    if isinstance(value, dict):
        return [f"{_element(key)}: {_element(item)}" for key, item in list(value.items())[:most]]
    return [item for part in (value or [])[:most] for item in _items(part, most)][:most]


def _element(item: Any) -> str:
    if isinstance(item, str):
        return repr(item if len(item) <= MAX_TEXT else item[: MAX_TEXT - 3] + "...")
    plain = item.item() if isinstance(item, np.generic) else item
    return text.number(plain) if isinstance(plain, float) else str(plain)
