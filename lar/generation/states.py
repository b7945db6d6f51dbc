"""A decoder's cache and other state: the output that fills each input, and what it holds at first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lar.errors import UsageError
from lar.inputs import caches, configured, names, size_needs
from lar.inputs.sites import Site, Survey, named_shape
from lar.tensors import Array, Port

OPERATORS = caches.OPERATORS | size_needs.OPERATORS
"""A survey must have the details of these operators to serve this module."""
SHARING_OPERATOR = "GroupQueryAttention"
"""This operator writes new tokens into a cache in place, and takes the rows' lengths from the mask's sum."""

# For each operator and input that takes a cache: the output that has it with the new tokens.
_APPENDED = {
    ("Concat", 0): 0,
    **{(SHARING_OPERATOR, position): position - 2 for position in (3, 4)},
    **{("MultiHeadAttention", position): position - 5 for position in (6, 7)},
    **{("Attention", position): position - 3 for position in (4, 5)},
}


@dataclass(frozen=True)
class State:
    """An input that takes an output of an earlier call."""

    port: Port
    output: str
    sizes: Sequence[int | str]
    """The state's shape when it is empty. Only the batch goes by a name, unless a size could not be found."""
    axis: int | None
    """The one along which it grows. A sliding window, a convolution's or a recurrent state has none."""
    is_in_place: bool
    """Whether the input and the output may be one buffer."""
    is_cross: bool
    """Whether it is made of the encoder's output, and so stays as the first call has left it."""

    def empty(self, batch: int, length: int = 0) -> Array:
        """Return zeros, with room for `length` tokens if it grows."""
        assert self.port.dtype
        shape = [batch if isinstance(size, str) else size for size in self.sizes]
        if self.axis is not None:
            shape[self.axis] = length
        return np.zeros(shape, self.port.dtype.numpy)


def pair_states(inputs: Sequence[Port], outputs: Sequence[Port], survey: Survey) -> dict[str, str]:
    """Return the output for each input that has one: by their names, or else by the graph."""
    by_stem: dict[str, list[str]] = {}
    for name in dict.fromkeys(port.name for port in outputs):
        by_stem.setdefault(names.state_stem(name), []).append(name)
    known, pairs = {port.name for port in outputs}, dict[str, str]()
    for port in inputs:
        appended = [_appended(site) for site in _direct_sites(port.name, survey)]
        named = by_stem.get(names.state_stem(port.name), ())
        for found in (named, [name for name in appended if name in known]):
            if len(found) == 1:
                pairs.setdefault(port.name, found[0])
    return pairs


def describe_states(
    model: Path, inputs: Sequence[Port], pairs: Mapping[str, str], survey: Survey, batch: object
) -> list[State]:
    """Return a state for each pair. `survey` covers its output too, and `batch` is the tokens' first axis."""
    cache, needed = caches.find_cache(inputs, survey), size_needs.needed_sizes(survey)
    known = configured.cache_sizes(model, cache, needed) | needed
    states = []
    for port in (port for port in inputs if port.name in pairs):
        dims, is_cross = named_shape(port), bool(names.is_of_encoder(port.name))
        free = [axis for axis, dim in enumerate(dims) if isinstance(dim, str) and dim not in known]
        rows = [axis for axis in free if dims[axis] == batch or names.is_batch(dims[axis])]
        free = [axis for axis in free if axis != (rows[0] if rows else 0)]
        grown = {*caches.grown_dims(port, survey.sites.get(port.name, ())), cache.past}
        axis = next((axis for axis in free if dims[axis] in grown), free[0] if len(free) == 1 else None)
        if unknown := [dims[other] for other in free if other != axis]:
            raise UsageError(
                f"cannot tell the size of {unknown[0]} in the state {port.name} ({port})",
                "Neither the graph nor a config.json beside it gives that.",
            )
        sizes = [known.get(dim, dim) if isinstance(dim, str) else dim for dim in dims]
        is_in_place = _is_in_place(port.name, pairs[port.name], survey)
        states.append(State(port, pairs[port.name], sizes, axis, is_in_place, is_cross))
    return states


def most_positions(states: Sequence[State], survey: Survey) -> int | None:
    """Return the length of the rotary table or of a fixed cache, past which attention cannot go."""
    sites = (site for state in states for site in _direct_sites(state.port.name, survey))
    sizes = (
        size
        for site in sites
        if site.op_type == SHARING_OPERATOR
        for size in (site.size_along(7, 0), None if caches.sliding_window(site) else site.size_along(3, 2))
    )
    return min((size for size in sizes if isinstance(size, int)), default=None)


def counts_mask(state: State, survey: Survey) -> bool:
    """Whether the state's attention takes a row's length from its mask, so that padding must come last."""
    return any(site.op_type == SHARING_OPERATOR for site in survey.sites.get(state.port.name, ()))


def evicts(state: State, survey: Survey) -> bool:
    """Whether the state's attention keeps it as a sliding window, which takes no padded prompt."""
    return any(map(caches.sliding_window, _direct_sites(state.port.name, survey)))


def _direct_sites(name: str, survey: Survey) -> list[Site]:
    return [site for site in survey.sites.get(name, ()) if site.operand(site.position).source == name]


def _appended(site: Site) -> str:
    position = _APPENDED.get((site.op_type, site.position), len(site.outputs))
    return site.outputs[position] if position < len(site.outputs) else ""


def _is_in_place(name: str, output: str, survey: Survey) -> bool:
    """Return whether attention alone reads a state. Any other reader would take spare room for tokens."""
    sites = survey.sites.get(name, ())
    is_sole = len(sites) == 1 and sites == _direct_sites(name, survey) and not survey.sites.get(output)
    return (
        is_sole
        and (sites[0].op_type, _appended(sites[0])) == (SHARING_OPERATOR, output)
        and not sites[0].is_in_branch
    )
