"""A decoder's key-value cache: which inputs hold it, and along which dimension it grows."""

from collections.abc import Sequence
from typing import NamedTuple

from lar.inputs import names
from lar.inputs.sites import Site, Survey, named_shape, survey_model
from lar.models.base import Model
from lar.tensors import Dim, Port
from lar.version import INPUTS_VERSION

# The operators' inputs that take a cache. Its past tokens lie along the last axis but one.
_CACHE_INPUTS = {"GroupQueryAttention": (3, 4), "MultiHeadAttention": (6, 7), "Attention": (4, 5)}
OPERATORS = frozenset({"Concat", *_CACHE_INPUTS})
"""A survey must have the details of these operators to serve this module."""


class Cache(NamedTuple):
    """The inputs that hold a cache, and its dimensions, of which the free ones go by their `axis_name`."""

    ports: Sequence[Port] = ()
    past: str | None = None
    """The dimension of the tokens in the cache. There is none if the cache has a fixed size."""
    new: int | str = 1
    """The dimension of the tokens that are added to it."""
    totals: Sequence[str] = ()
    """The dimensions of masks, which cover both."""
    switch: str | None = None
    """The input that tells a merged decoder whether there is a past."""

    @property
    def of_encoder(self) -> list[str]:
        """The names of the inputs for cross-attention, which the first step fills for all that follow."""
        return [port.name for port in self.ports if names.is_of_encoder(port.name)]


def find_cache(inputs: Sequence[Port], survey: Survey, version: int = INPUTS_VERSION) -> Cache:
    """Return the cache among the inputs. It goes by the operators that read them, and then by names."""
    grown = {port.name: grown_dims(port, survey.sites.get(port.name, ())) for port in inputs}
    ports = [p for p in inputs if _may_be_cache(p) and (grown[p.name] or names.is_cache(p.name, version))]
    cached = {port.name for port in ports}
    others = [port for port in inputs if port.name not in cached]
    masks = [port for port in others if names.is_mask(port.name)]
    data = [port for port in others if port not in masks]
    shared = {dim for port in data for dim in named_shape(port)}

    own = [port for port in ports if not names.is_of_encoder(port.name)]
    own.sort(key=lambda port: _is_windowed(port, survey))  # Only the others tell how long the past is.
    free = [dim for port in own for dim in _free_dims(port) if dim not in shared]
    candidates = [dim for port in own for dim in grown[port.name]]
    candidates += [d for port in own for d in _free_dims(port) if names.is_past(d) and " of " not in d]
    candidates += [dim for port in own if (dim := named_shape(port)[-2]) in free] + free
    if (past := next((dim for dim in candidates if isinstance(dim, str)), None)) is None:
        return Cache(ports)

    tokens = [port for port in data if len(port.shape or ()) > 1 and not names.is_of_encoder(port.name)]
    tokens.sort(key=lambda port: (not names.is_about_tokens(port.name), names.is_about_position(port.name)))
    new = named_shape(tokens[0])[1] if tokens else 1
    taken = shared | {dim for port in ports for dim in named_shape(port)}
    lengths = [named_shape(port)[-1] for port in masks if port.shape and not names.is_of_encoder(port.name)]
    totals = [dim for dim in lengths if isinstance(dim, str) and dim not in taken and not names.is_batch(dim)]
    switch = _switch(own or ports, others, survey, version)
    return Cache(ports, past, new, list(dict.fromkeys(totals)), switch)


def _switch(ports: Sequence[Port], others: Sequence[Port], survey: Survey, version: int) -> str | None:
    guards = [set(survey.guards.get(port.name, ())) for port in ports]
    reading = {name for name, taken in set.intersection(*guards) if taken}
    flags = [port.name for port in others if port.dtype and port.dtype.kind == "bool"]
    return next((name for name in flags if name in reading or names.is_cache_switch(name, version)), None)


def _may_be_cache(port: Port) -> bool:
    return len(port.shape or ()) > 2 and not port.containers and not names.is_mask(port.name)


def _free_dims(port: Port) -> list[str]:
    return [dim for dim in named_shape(port)[1:] if isinstance(dim, str) and not names.is_batch(dim)]


def has_sliding_window(model: Model) -> bool:
    ports = [port for port in model.signature.inputs if _may_be_cache(port) and names.is_cache(port.name)]
    survey = survey_model(model, [port.name for port in ports], OPERATORS) if ports else Survey({})
    return any(_is_windowed(port, survey) for port in ports)


def _is_windowed(port: Port, survey: Survey) -> bool:
    """Return whether the input is a cache that its attention keeps as a sliding window."""
    sites = survey.sites.get(port.name, ())
    return any(sliding_window(site) for site in sites if site.operand(site.position).source == port.name)


def sliding_window(site: Site) -> int | None:
    """Return the length that the attention needs of its cache, if it evicts the older tokens by itself."""
    is_cache = site.position in _CACHE_INPUTS.get(site.op_type, ())
    evicts = is_cache and site.attribute("sliding_window_cache")
    return site.attribute("local_window_size") if evicts else None


def grown_dims(port: Port, sites: Sequence[Site]) -> list[Dim]:
    """Return the dimensions along which operators append to the input."""
    dims: list[Dim] = []
    for site in (site for site in sites if site.operand(site.position).source == port.name):
        axis = -2 if site.position in _CACHE_INPUTS.get(site.op_type, ()) else None
        if (site.op_type, site.position) == ("Concat", 0) and site.makes_output and len(port.shape or ()) > 3:
            axis = site.attribute("axis")
        if axis is not None and (dim := site.size_along(site.position, axis)) in _free_dims(port):
            dims.append(dim)
    return dims
