"""Telling a model that is frozen at one size from one that only does not take lar's generated sizes."""

import math
from collections.abc import Callable, Mapping

from lar import EngineError, Run, UsageError
from lar.inputs.choice import CHOICE
from lar.inputs.frozen import small_integers
from lar.inputs.trial import open_trial

SIZES = (2, 3, 4, 8, 16, 32, 64)
FACTORS = (0.5, 2)
MAX_HELD = 8
MAX_ELEMENTS = 2**12
"""The most elements along the searched dimensions, as a large input takes long to fail."""


def sizes_in_place_of_one(run: Run) -> dict[str, int]:
    """Return sizes for the generated dimensions, or none if the model runs with those at 1.

    It must run at twice these sizes too. What works at one size alone is frozen, which is a fault.
    """
    maker, chosen = run.inputs.maker, (run.stash[CHOICE] or {}).get("sizes", {})
    if not maker or run.inputs.origins:
        return {}
    dims = [dim for dim in maker.dims if not dim.is_chosen and (dim.size == 1 or dim.name in chosen)]
    if not (dims and (runs_at := _trial_of_sizes(run))) or runs_at({dim.name: 1 for dim in dims}):
        return {}
    if chosen and runs_at({}):
        return dict(chosen) if runs_at({name: 2 * size for name, size in chosen.items()}) else {}
    held = {size for tensor in run.graph_model.graph.tensors.values() for size in small_integers(tensor)}
    sizes = sorted({*SIZES, *sorted(size for size in held - {*SIZES} if size > 1)[:MAX_HELD]})
    lengths, every = [dim.name for dim in dims if not dim.is_batch], [dim.name for dim in dims]
    for names in filter(None, dict.fromkeys(map(tuple, (lengths, every)))):
        for size in (size for size in sizes if size ** len(names) <= MAX_ELEMENTS):
            if runs_at(dict.fromkeys(names, size)) and runs_at(dict.fromkeys(names, 2 * size)):
                return dict.fromkeys(names, size)
    return {}


def held_lengths(run: Run) -> dict[str, int]:
    """Return the run's free sizes beside the batch, if the model takes these and no others that are tried."""
    if not (maker := run.inputs.maker):
        return {}
    own = {dim.name: dim.size for dim in maker.dims if not (dim.is_batch or dim.name in maker.cache_dims)}
    if not (own and (runs_at := _trial_of_sizes(run))):
        return {}
    others = [{name: math.ceil(size * factor) for name, size in own.items()} for factor in FACTORS]
    return {} if any(runs_at(sizes) for sizes in others if sizes != own) or not runs_at(own) else own


def _trial_of_sizes(run: Run) -> Callable[[Mapping[str, int]], bool] | None:
    """Return a test of whether the model runs with some sizes in place of the run's own."""
    if not ((maker := run.inputs.maker) and (infer := open_trial(run))):
        return None

    def runs_at(sizes: Mapping[str, int]) -> bool:
        try:
            infer(maker.at({dim.name: dim.size for dim in maker.dims} | {**sizes}))
        except (EngineError, UsageError):
            if run.engine.is_cancelled:
                raise
            return False
        return True

    return runs_at
