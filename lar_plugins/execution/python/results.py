"""Turning whatever a Python model returns into the outputs of the ONNX model."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lar import UsageError, text
from lar.tensors import DTYPES, Array, Port, Value

Note = Callable[[str], None]


def pair_outputs(ports: Sequence[Port], result: Any, note: Note) -> list[Value]:
    """Return a value for each port, or None: by name, else by order, and else by the kind of its elements."""
    found = _split(ports, result)
    paired = {port.name: _read(found.pop(port.name), port) for port in ports if port.name in found}
    left = [port for port in ports if port.name not in paired]
    places = [(port, name) for port in left for name in found if _suits(port, _read(found[name], port))]
    in_order = list(zip(left, found, strict=True)) if len(left) == len(found) else []
    # A label and its probabilities may come in either order.
    for port, name in [pair for pair in in_order if pair in places] + places + in_order:
        if port.name not in paired and name in found:
            paired[port.name] = _read(found.pop(name), port)
            if (port, name) not in in_order:
                note(f"the reference's {name} is taken for the output {port.name}")
    if not paired:
        outputs = [f"{port.name} is {port}" for port in ports[:5]]
        raise UsageError("it returns nothing that suits an output of the model", *outputs)
    if found:
        note(f"the model has no outputs for the reference's {text.listing(list(found), 3)}")
    return [paired.get(port.name) for port in ports]


def like(value: Value, actual: Value, classes: Sequence[Any], name: str, note: Note) -> Value:
    """Return a value in the form of the model's, where the two differ in nothing but the form."""
    if isinstance(actual, list) and actual and isinstance(actual[0], dict):
        return _as_maps(value, actual, classes or list(actual[0]), name, note)
    if not (isinstance(value, np.ndarray) and isinstance(actual, np.ndarray)):
        return value
    if np.squeeze(value).shape == np.squeeze(actual).shape:
        return value.reshape(actual.shape)
    is_binary = actual.shape == (value.size, 2) and actual.dtype.kind == "f" and np.allclose(actual.sum(1), 1)
    return _with_complement(value, name, note) if is_binary and value.dtype.kind == "f" else value


def _split(ports: Sequence[Port], result: Any) -> dict[str, Any]:
    """Return each of the results, by its name or by words for its place."""
    names = {port.name for port in ports}
    if dataclasses.is_dataclass(result):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    elif hasattr(result, "_asdict"):
        result = result._asdict()
    elif hasattr(result, "columns") and names & set(result.columns):
        result = {name: result[name] for name in result.columns}
    if isinstance(result, Mapping) and (names & result.keys() or ports[0].containers != ("map",)):
        return {str(name): value for name, value in result.items() if value is not None}
    if isinstance(result, tuple) or (isinstance(result, list) and len(ports) > 1 and not _are_rows(result)):
        return {f"result {place}": value for place, value in enumerate(result) if value is not None}
    return {} if result is None else {"result": result}


def _are_rows(items: list[Any]) -> bool:
    """Return whether a list is one output with a value for each row, and not a list of outputs."""
    if all(isinstance(item, list) and item for item in items):
        return len({(np.shape(item), type(item[0])) for item in items}) == 1
    return all(isinstance(item, Mapping) or np.isscalar(item) for item in items)


def _read(value: Any, port: Port) -> Value:
    if isinstance(value, Mapping):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list) and value and all(isinstance(row, Mapping) for row in value):
        return [_read(row, port) for row in value]
    if port.containers == ("sequence", "map"):
        # A frame that lacks labels has the numbers of its columns, which are no classes.
        if hasattr(value, "columns") and list(value.columns) != list(range(len(value.columns))):
            return [dict(zip(value.columns, row, strict=True)) for row in _as_array(value).tolist()]
    elif port.containers[:1] == ("sequence",) and isinstance(value, list | tuple):
        return list(map(_as_array, value))
    return _as_array(value)


def _as_array(value: Any) -> Array:
    if hasattr(value, "toarray"):  # A sparse matrix.
        value = value.toarray()
    elif hasattr(value, "detach"):
        value = value.detach().cpu()
    array = np.array(value)
    if array.dtype == object:  # pandas keeps numbers so too.
        array = np.array(array.tolist())
    if array.dtype.kind in "US":
        return array.astype(str).astype(object)
    if array.dtype == object or array.dtype.name not in DTYPES:
        raise UsageError(f"it returns a {type(value).__name__} that holds neither numbers nor strings")
    return array


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def _suits(port: Port, value: Value) -> bool:
    if not isinstance(value, np.ndarray):
        return bool(port.containers)
    kind = "string" if value.dtype == object else DTYPES[value.dtype.name].kind
    wanted = "float" if "map" in port.containers else port.dtype.kind if port.dtype else kind
    if wanted in ("integer", "bool"):
        return kind in ("integer", "bool")
    return kind == wanted


def _as_maps(value: Value, actual: list[Any], classes: Sequence[Any], name: str, note: Note) -> Value:
    if not (isinstance(value, np.ndarray) and value.dtype != object):
        return value
    if len(classes) == 2 and value.size == len(actual):
        value = _with_complement(value, name, note)
    if value.size == len(actual) * len(classes) and value.shape[-1:] == (len(classes),):
        return [dict(zip(classes, row, strict=True)) for row in value.reshape(len(actual), -1).tolist()]
    return value


def _with_complement(value: Array, name: str, note: Note) -> Array:
    note(f"the reference has one probability a row for {name}, which is taken for the second class's")
    return np.stack([1 - value.ravel(), value.ravel()], axis=1)
