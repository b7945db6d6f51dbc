"""Pairing the ONNX model's inputs and outputs with the arguments and the results of `forward`."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lar import text
from lar.references import script
from lar.tensors import Port

Note = Callable[[str], None]

MAX_DEPTH = 8
_CACHED = re.compile(r"(past_key_values)\.(\d+)\.(key|value)")


def bind(module: Any, inputs: Mapping[str, Any], note: Note) -> tuple[list[Any], dict[str, Any]]:
    """Return the arguments for `forward`."""
    takes_cache = "past_key_values" in inspect.signature(module.forward).parameters
    return script.bind(module.forward, "forward", _with_cache(inputs) if takes_cache else inputs, note)


def _with_cache(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the inputs with all past keys and values in one object, as transformers takes them."""
    rest = {name: value for name, value in inputs.items() if not _CACHED.fullmatch(name)}
    names = ([f"past_key_values.{n}.{part}" for part in ("key", "value")] for n in range(len(inputs)))
    layers = [[inputs[name] for name in pair] for pair in names if inputs.keys() >= set(pair)]
    if not layers:
        return dict(inputs)
    if not (transformers := sys.modules.get("transformers")):
        return rest | {"past_key_values": tuple(map(tuple, layers))}
    cache = transformers.DynamicCache()
    for number, (key, value) in enumerate(layers):
        cache.update(key, value, number)
    return rest | {"past_key_values": cache}


def tensors_in(
    value: Any, *, with_cache: bool = False, path: Sequence[str] = ()
) -> Iterator[tuple[str, Any]]:
    """Yield each tensor in nested tuples, lists, dicts and dataclasses, after the keys that lead to it."""
    items: Any = ()
    if isinstance(value, sys.modules["torch"].Tensor):
        yield ".".join(path), value
    elif isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, tuple | list):
        items = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value):
        items = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif with_cache and hasattr(value, "get_seq_length"):
        path = ("present",)  # Exporters call it so.
        items = enumerate(dict(zip(("key", "value"), layer, strict=False)) for layer in value)
    for key, item in items if len(path) < MAX_DEPTH else ():
        yield from tensors_in(item, with_cache=with_cache, path=(*path, str(key)))


def pair_outputs(ports: Sequence[Port], result: Any, note: Note) -> list[Any]:
    """Return a tensor for each port, or None: by name, and the others by their order."""
    found = dict(tensors_in(result, with_cache=True))
    paired = {
        port.name: found.pop(port.name) for port in ports if port.name in found and not port.name.isdecimal()
    }
    left = [port for port in ports if port.name not in paired]
    is_even = len(left) == len(found)
    for port in left:
        fitting = (name for name, tensor in found.items() if is_even or port.accepts(tuple(tensor.shape)))
        if (name := next(fitting, None)) is not None:
            paired[port.name] = found.pop(name)
            if not is_even:
                note(f"the result {name} of forward() is taken for the output {port.name}")
    if found:
        note(f"the model has no outputs for these results of forward(): {text.listing(list(found), 3)}")
    return [paired.get(port.name) for port in ports]
