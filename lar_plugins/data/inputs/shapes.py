"""The shapes of inputs, as the flags and given data fix them."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lar import UsageError, text
from lar.inputs.names import is_batch
from lar.inputs.sites import named_shape
from lar.onnxfile.formulas import declared_formula
from lar.tensors import Dim, Port, Value


def dim_names(ports: Iterable[Port]) -> list[str]:
    names = (dim for port in ports for dim in port.shape or () if isinstance(dim, str))
    words = (word for name in names for word in (name, *_terms(name)))
    return [word for word in dict.fromkeys(words) if not word.isdecimal()]


def free_dims(port: Port) -> list[str]:
    return [dim for dim in named_shape(port) if isinstance(dim, str)]


def batch_dims(ports: Sequence[Port]) -> set[str]:
    """Return the dimensions that are named like a batch, or else each free first one of two or more."""
    named = {dim for port in ports for dim in port.shape or () if isinstance(dim, str) and is_batch(dim)}
    shapes = [(port.shape or (), named_shape(port)) for port in ports]
    firsts = (names[0] for shape, names in shapes if len(shape) > 1 and not (named and shape[0]))
    return named | {dim for dim in firsts if isinstance(dim, str)}


def is_setting(port: Port) -> bool:
    """Return whether an input holds just a few numbers, which are a threshold or the like, and no data."""
    return not port.containers and port.shape in [(), *((n,) for n in range(5))]


def shapes_of(values: Mapping[str, Value]) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in values.items() if isinstance(value, np.ndarray)}


def apply_flags(
    ports: Sequence[Port],
    shapes: Mapping[str, tuple[int, ...]],
    dims: Mapping[str, int],
    batch_size: int | None,
) -> tuple[list[Port], dict[str, int]]:
    """Return the ports with all that the flags fix, and the sizes of the named dimensions among it."""
    dims = dict(dims)
    if batch_size is not None:
        ports = _apply_batch_size(ports, dims, batch_size)
    ports = [replace(port, shape=_substitute(port.shape, dims)) for port in ports]
    for port in ports:
        if port.name in shapes and not port.accepts(shapes[port.name]):
            raise UsageError(
                f"--input_shape gives {text.shape(shapes[port.name])} for {port.name}, "
                f"but --dim or --batch_size makes it {text.shape(port.shape)}"
            )
    implied = implied_dims(ports, shapes)
    return [replace(port, shape=shapes.get(port.name, port.shape)) for port in ports], implied | dims


def loosen(
    ports: Sequence[Port], declared: Sequence[Port], dims: Mapping[str, int], freed: Container[str] = ()
) -> list[Port]:
    """Follow a feed that has changed a dimension which the flags fixed, as a short batch does.

    The `freed` dimensions are as the model declares them again.
    """
    loosened = []
    for port, written in zip(ports, declared, strict=True):
        if port.shape and written.shape:
            sizes = zip(port.shape, written.shape, named_shape(written), strict=True)
            shape = (dim if name in freed else dims.get(str(name), size) for size, dim, name in sizes)
            port = replace(port, shape=tuple(shape))
        loosened.append(port)
    return loosened


def implied_dims(ports: Iterable[Port], shapes: Mapping[str, Sequence[Dim]]) -> dict[str, int]:
    """Return what known shapes say of free dimensions. The first input to say something wins."""
    dims: dict[str, int] = {}
    for port in ports:
        for dim, size in zip(named_shape(port), shapes.get(port.name, ()), strict=False):
            if isinstance(dim, str) and isinstance(size, int):
                dims.setdefault(dim, size)
    return dims


def concrete_shape(port: Port, sizes: Mapping[str, int]) -> tuple[int, ...]:
    """Return an input's shape at these sizes. A dimension that is still free becomes 1."""
    if port.shape is None:
        return (1,)
    return tuple(dim if isinstance(dim, int) else sizes.get(dim, 1) for dim in named_shape(port))


def _terms(name: str) -> Sequence[str]:
    return formula.names if (formula := declared_formula(name)) else ()


def _substitute(shape: tuple[Dim, ...] | None, dims: Mapping[str, int]) -> tuple[Dim, ...] | None:
    return shape and tuple(dims.get(dim, dim) if isinstance(dim, str) else dim for dim in shape)


def _apply_batch_size(ports: Sequence[Port], dims: dict[str, int], size: int) -> list[Port]:
    """Give the batch dimension its size.

    The batch is the dimension named so. Where there is none, it is each input's first, if free.
    """
    leading = [port.shape[0] for port in ports if port.shape]
    names = [name for name in dim_names(ports) if is_batch(name) and not declared_formula(name)]
    names = names or [dim for dim in leading if isinstance(dim, str)]
    if not names and None not in leading and size not in leading:
        raise UsageError(
            f"--batch_size {size}: no input has a free first dimension",
            *(f"{port.name} takes {port}" for port in ports[:5]),
        )
    for name in names:
        if dims.setdefault(name, size) != size:
            raise UsageError(f"--batch_size {size} contradicts --dim {name}={dims[name]}")
    return [
        replace(port, shape=(size, *port.shape[1:]))
        if port.shape and port.shape[0] is None and not any(dim in names for dim in port.shape)
        else port
        for port in ports
    ]
