"""Fitting a value to the port that it is meant for, without changing what it says."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from lar import text
from lar.errors import UsageError
from lar.tensors.types import DTYPES, Array, Dim, DType, Port, Value

Note = Callable[[str], None]

_NUMBER_WORDS = ("nan", "inf", "+inf", "-inf", "infinity", "+infinity", "-infinity")


def _unnoted(line: str) -> None:
    pass


def conform(value: Any, port: Port, origin: str, note: Note = _unnoted) -> Value:
    """Return `value` in the port's type, or raise a UsageError that shows both sides.

    An array keeps its values exactly, except that float64 is rounded to float32 and, if there is a `note` to
    say so, either to a float of 16 bits. Python numbers have no type of their own, so they are rounded to any
    float type. `origin` is for messages.
    """
    if not port.containers:
        return _conform_tensor(value, port, origin, note)
    container, inner = port.containers[0], replace(port, containers=port.containers[1:])
    if container == "optional":
        return None if value is None else conform(value, inner, origin, note)
    if container == "sequence" and isinstance(value, np.ndarray):
        # One tensor is a sequence of one, unless only its slices fit the declared shape.
        sliced = value.ndim > 0 and not port.accepts(value.shape)
        value = [np.asarray(item) for item in value] if sliced else [value]
    if container == "sequence" and isinstance(value, list | tuple):
        return [conform(item, inner, origin, note) for item in value]
    if container == "map" and isinstance(value, dict) and port.key:
        keys = list(value)
        if port.key.kind == "integer":  # JSON has only strings for keys.
            keys = [int(key) if str(key).removeprefix("-").isdecimal() else key for key in keys]
        keys = _conform_tensor(keys, Port(port.name, port.key, None), origin, note).tolist()
        items = _conform_tensor(list(value.values()), Port(port.name, port.dtype, (None,)), origin, note)
        return dict(zip(keys, items.tolist(), strict=True))
    raise UsageError(f"{port.name} takes {port}, but {origin} holds no {container}")


def _conform_tensor(value: Any, port: Port, origin: str, note: Note) -> Array:
    if port.dtype is None:
        raise UsageError(f"{port.name} is of a type that lar does not know")
    is_typed = isinstance(value, np.ndarray | np.generic)
    array = np.asarray(value) if is_typed else _from_python(value, port, origin)
    if _is_bare(array.dtype, port.dtype):
        array = _view_bare(array, port, origin)
        note(f"{port.name}: the bare bytes that numpy saved are taken as {port.dtype.name}")
    held = "string" if array.dtype.kind in "OSUT" else array.dtype.name

    def refuse(*details: str) -> NoReturn:
        kind = held if is_typed or held == "string" else "numbers of shape"
        found = f"{kind} {text.shape(array.shape)}"
        raise UsageError(f"{port.name} takes {port}, but {origin} holds {found}", *details)

    is_of_kind = held in DTYPES and (held == "string") == (port.dtype.kind == "string")
    if not (is_of_kind and port.accepts(array.shape)):
        refuse()
    if held == "string":
        try:
            items = [item.decode() if isinstance(item, bytes) else str(item) for item in array.flat]
        except UnicodeDecodeError:
            refuse("Its strings are not UTF-8.")
        return np.array(items, object).reshape(array.shape)
    if held == port.dtype.name:
        return np.asarray(array, port.dtype.numpy, order="C")

    is_halved = held in ("float32", "float64") and port.dtype.name in ("float16", "bfloat16")
    is_double = (held, port.dtype.name) == ("float64", "float32")
    may_round = not is_typed or is_double or (is_halved and note is not _unnoted)
    converted, changed = _cast(array, port.dtype, may_round)
    if changed.any():
        index = np.unravel_index(changed.argmax(), changed.shape)
        place = f" at {list(map(int, index))}" if index else ""
        refuse(
            f"Converting would change {text.count(int(changed.sum()), 'value')}: "
            f"{array[index]}{place} does not fit {port.dtype.name}.",
            *(["If that is what you want, convert the file yourself."] if is_typed else []),
        )
    if is_typed:
        is_rounded = is_halved and not np.array_equal(converted.astype(held), array, equal_nan=True)
        note(f"{port.name}: {'rounded' if is_rounded else 'converted'} from {held} to {port.dtype.name}")
    return converted


def check_header(shape: tuple[int, ...], dtype: np.dtype[Any], port: Port, origin: str) -> None:
    """Refuse an array that `conform` would refuse whatever its values, so that those need not be read."""
    if port.dtype is None:
        return
    held = "string" if dtype.kind in "OSUT" else dtype.name
    is_known = held in DTYPES or _is_bare(dtype, port.dtype)
    fits = port.accepts(shape) or ("sequence" in port.containers and port.accepts(shape[1:]))
    if not (fits and is_known and (held == "string") == (port.dtype.kind == "string")):
        raise UsageError(f"{port.name} takes {port}, but {origin} holds {held} {text.shape(shape)}")


def lay_out(item: Array, axes: str, layout: str, copies: int, steps: list[str]) -> Array:
    """Return a batch of one item with its `axes` in the order of `layout`, which leaves out some of size 1.

    A fixed batch is filled with `copies`, and `steps` is told of that.
    """
    if copies != 1:
        steps.append(f"repeated {copies} times")
        item = item.repeat(copies, axis=0)
    absent = [axis for axis in axes if axis not in layout]
    item = item.transpose([axes.index(axis) for axis in (*absent, *layout)])
    return item.reshape(item.shape[len(absent) :])


def names_channels(dim: Dim) -> bool:
    return isinstance(dim, str) and "chan" in dim.lower()


def _is_bare(held: np.dtype[Any], wanted: DType) -> bool:
    """Return whether these are the untyped bytes as which numpy saves bfloat16 and its kin."""
    return held.name == f"void{max(wanted.bits, 8)}" and not (wanted.is_native or held.names)


def _view_bare(array: Array, port: Port, origin: str) -> Array:
    assert port.dtype
    if port.dtype.bits < 8 and array.view(np.uint8).max(initial=0) >> port.dtype.bits:
        raise UsageError(
            f"{port.name} takes {port}, but {origin} holds elements of more than {port.dtype.bits} bits",
            "lar takes one element in each byte, as numpy saves them, and not packed ones.",
        )
    return array.view(port.dtype.numpy)


def _cast(array: Array, dtype: DType, may_round: bool) -> tuple[Array, Array]:
    """Return the array in another type, and where that changed it more than is allowed."""
    held = DTYPES[array.dtype.name]
    if held.kind == "complex":
        return array, np.ones(array.shape, bool)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype.numpy, order="C")
        if dtype.kind == "float" and may_round:
            changed = np.isfinite(array) != np.isfinite(converted)
        else:
            changed = (converted.astype(array.dtype) != array) & ((converted == converted) | (array == array))
            # What overflows an integer type can still survive the round trip.
            for integers, others in ((held, converted), (dtype, array)):
                if integers.kind == "integer":
                    least, greatest = integers.limits
                    wide: Array = others.astype(np.longdouble if others.dtype.kind in "iu" else np.float64)
                    changed |= (wide < least) | (wide >= float(greatest + 1))
    return converted, np.asarray(changed)


def _from_python(value: Any, port: Port, origin: str) -> Array:
    """Return nested lists as an array of the widest type that holds them."""

    def refuse(reason: str) -> NoReturn:
        raise UsageError(f"{port.name} takes {port}, but {origin} holds {reason}")

    assert port.dtype
    try:
        cells = np.array(value, object)
    except ValueError:
        refuse("lists of unequal length")
    kinds = set(map(type, cells.ravel()))
    if kinds & {list, tuple, np.ndarray}:
        refuse("lists of unequal length")
    if kinds & {type(None), dict}:
        refuse("null" if type(None) in kinds else "an object")
    if not kinds:
        return cells.astype(port.dtype.numpy)
    words = [cell for cell in cells.ravel() if isinstance(cell, str)] if str in kinds else []
    if port.dtype.kind == "string":
        if words and len(words) < cells.size:
            refuse("both text and numbers")
    elif words:
        # Strict JSON, lar's reports included, spells NaN and the infinities as strings.
        if other := next((repr(word) for word in words if word.lower() not in _NUMBER_WORDS), None):
            refuse(f"the text {other}")
        return cells.astype(np.float64)
    if kinds == {int}:
        for integers in (np.int64, np.uint64):
            if np.iinfo(integers).min <= cells.min() and cells.max() <= np.iinfo(integers).max:
                return cells.astype(integers)
    try:
        array = np.array(value)
        return array.astype(np.float64) if array.dtype == object else array
    except (OverflowError, TypeError):
        refuse("a value that fits no tensor")
