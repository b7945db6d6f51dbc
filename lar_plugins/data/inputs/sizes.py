"""Settling the free dimensions, of which some follow from others."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from lar.inputs.caches import Cache
from lar.inputs.sites import axis_name, named_shape
from lar.onnxfile.formulas import Formula, declared_formula, sum_of
from lar.tensors import Port


class Relation(NamedTuple):
    dim: str
    formula: Formula


class Sizes(NamedTuple):
    by_name: dict[str, int]
    defaulted: list[str]
    """The dimensions that nothing settled."""


def model_relations(ports: Sequence[Port], cache: Cache) -> Iterator[Relation]:
    """Yield the formulas that the inputs declare, and those that a cache implies."""
    names = dict.fromkeys(dim for port in ports for dim in port.shape or () if isinstance(dim, str))
    yield from (Relation(dim, formula) for dim in names if (formula := declared_formula(dim)))
    if cache.past is None or declared_formula(cache.past):
        return
    whole = sum_of(cache.past, cache.new)
    yield from (Relation(dim, whole) for dim in cache.totals if not declared_formula(dim))
    # Where the past has no name, it is another dimension in each layer.
    first = next(port for port in cache.ports if cache.past in named_shape(port))
    axis = named_shape(first).index(cache.past)
    for port in cache.ports:
        is_unnamed = (port.shape or ())[axis:][:1] == (None,)
        if is_unnamed and port is not first and port.name not in cache.of_encoder:
            yield Relation(axis_name(port, axis), sum_of(cache.past))


def settle(
    wanted: Iterable[str], known: Mapping[str, int], relations: Sequence[Relation], last: Mapping[str, int]
) -> Sizes:
    """Give a size to each wanted dimension. What nothing settles is 1, or its size in `last`.

    The dimensions of `last` wait for all others, so that they take up what a known sum leaves.
    """
    sizes, defaulted = dict(known), []
    related = {name for dim, formula in relations for name in (dim, *formula.names)}
    results = {dim for dim, _ in relations}
    _propagate(sizes, relations)
    for dim in sorted(_with_terms(wanted, relations), key=lambda dim: (dim in results, dim in last)):
        if dim not in sizes:
            sizes[dim] = last.get(dim, 1)
            defaulted.append(dim)
            if dim in related:
                _propagate(sizes, relations)
    return Sizes(sizes, defaulted)


def broken_relations(sizes: Mapping[str, int], relations: Iterable[Relation]) -> Iterator[str]:
    """Yield a sentence for each relation that the sizes contradict."""
    for dim, formula in relations:
        if {dim, *formula.names} <= sizes.keys() and (due := formula.evaluate(sizes)) != sizes[dim]:
            terms = " and ".join(f"{name} is {sizes[name]:,}" for name in formula.names)
            result = "no size" if due is None else f"{due:,}"
            sentence = f"{dim} is {sizes[dim]:,}, but {formula.text} makes it {result}"
            yield f"{sentence}, as {terms}" if terms else sentence


def _with_terms(dims: Iterable[str], relations: Sequence[Relation]) -> list[str]:
    found = list(dict.fromkeys(dims))
    for dim in found:  # It grows on the way.
        found += (name for r in relations if r.dim == dim for name in r.formula.names if name not in found)
    return found


def _propagate(sizes: dict[str, int], relations: Sequence[Relation]) -> None:
    settled = -1
    while settled < len(sizes):
        settled = len(sizes)
        for dim, formula in relations:
            unknown = [name for name in formula.names if name not in sizes]
            if dim not in sizes and not unknown:
                name, size = dim, formula.evaluate(sizes)
            elif dim in sizes and len(unknown) == 1:
                name, size = unknown[0], formula.solve(unknown[0], sizes[dim], sizes)
            else:
                continue
            if size is not None:
                sizes[name] = size
