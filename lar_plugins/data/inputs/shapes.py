"""Settling the free dimensions of inputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from lar import UsageError, text
from lar.tensors import Dim, Port


def dim_names(ports: Iterable[Port]) -> list[str]:
    names = (dim for port in ports for dim in port.shape or () if isinstance(dim, str))
    return list(
        dict.fromkeys(word for name in names for word in (name, *_terms(name)) if not word.isdecimal())
    )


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


def loosen(ports: Sequence[Port], declared: Sequence[Port], dims: Mapping[str, int]) -> list[Port]:
    """Follow a feed that has changed a named dimension which the flags fixed, as a short batch does."""
    loosened = []
    for port, written in zip(ports, declared, strict=True):
        if port.shape and written.shape:
            sizes = zip(port.shape, written.shape, strict=True)
            port = replace(
                port, shape=tuple(dims.get(n, size) if isinstance(n, str) else size for size, n in sizes)
            )
        loosened.append(port)
    return loosened


def implied_dims(ports: Iterable[Port], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    """What known shapes say of named dimensions. The first input to say something wins."""
    dims: dict[str, int] = {}
    for port in ports:
        for dim, size in zip(port.shape or (), shapes.get(port.name, ()), strict=False):
            if isinstance(dim, str):
                dims.setdefault(dim, size)
    return dims


def concrete_shape(port: Port, dims: Mapping[str, int]) -> tuple[int, ...]:
    """Whatever is still free is 1."""

    def size(dim: Dim) -> int:
        if not isinstance(dim, str):
            return 1 if dim is None else dim
        if dim in dims:
            return dims[dim]
        return sum(int(term) if term.isdecimal() else dims.get(term, 1) for term in _terms(dim))

    return (1,) if port.shape is None else tuple(map(size, port.shape))


def defaulted_dims(ports: Iterable[Port], dims: Mapping[str, int]) -> list[str]:
    """The free dimensions that `concrete_shape` has to make up, in words."""
    found = []
    for port in ports:
        if port.shape is None and "map" not in port.containers:
            found.append(f"the shape of {port.name}")
        for axis, dim in enumerate(port.shape or ()):
            if dim is None:
                found.append(f"axis {axis} of {port.name}")
            elif isinstance(dim, str) and dim not in dims:
                found += [term for term in _terms(dim) if term not in dims and not term.isdecimal()]
    return list(dict.fromkeys(found))


def is_batch(dim: Dim) -> bool:
    return isinstance(dim, str) and "batch" in dim.lower()


def _terms(name: str) -> list[str]:
    """Exporters write sums, such as `past_sequence_length + 1`."""
    return [term.strip() for term in name.split("+")]


def _substitute(shape: tuple[Dim, ...] | None, dims: Mapping[str, int]) -> tuple[Dim, ...] | None:
    return shape and tuple(dims.get(dim, dim) if isinstance(dim, str) else dim for dim in shape)


def _apply_batch_size(ports: Sequence[Port], dims: dict[str, int], size: int) -> list[Port]:
    """The batch is the dimension named so. Where there is none, it is each input's first, if free."""
    leading = [port.shape[0] for port in ports if port.shape]
    names = [name for name in dim_names(ports) if is_batch(name) and len(_terms(name)) == 1]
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
