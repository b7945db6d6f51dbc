"""Runs of the model in which chosen tensors are held in range."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

import numpy as np

from lar.experiment.changes import Trial, experiment_on
from lar.graph import Builder, Graph, Ref, Tensor
from lar.graph.instrument import seed_random_nodes
from lar.tensors import DTYPES, Array, Value
from lar_plugins.checks.range.extent import float_arrays_in, is_half

SETTINGS = ("nan_share", "noise", "to_one")
"""NaN becomes this share of the bound, plus noise of this size. With `to_one`, each offender becomes 1.

Any noise also spreads the elements at the upper bound a little, so that they no longer tie.
"""
TIE_SPREAD = 0.02

Clamped = Callable[..., dict[str, Value]]
"""Takes the tensors to clamp and any settings by keyword, and returns the outputs for the inputs at hand."""


class Clamps:
    """Makes the trials of one check, on a session that it keeps until `release`."""

    def __init__(self, graph: Graph, limit: float) -> None:
        self._graph, self._clamp = graph, partial(_clamp, limit)
        self._trial: Trial | None = None
        self._clampable: dict[Tensor, None] = {}

    def release(self) -> None:
        self._trial = None

    def on(self, inputs: Mapping[str, Value], tensors: Iterable[Tensor]) -> Clamped:
        """Return a trial that can clamp these. Earlier ones stay, or each item could cost a load."""
        wanted = self._clampable | dict.fromkeys(tensors)
        if not self._trial or len(wanted) > len(self._clampable):
            self.release()
            self._trial = experiment_on(self._graph, wanted, self._clamp, SETTINGS)
            self._clampable = wanted
        return partial(self._trial, inputs)

    def replaying(self, inputs: Mapping[str, Value], runs: int) -> Clamped:
        """Return a trial whose random operators draw what the probed session's did in its last of `runs`.

        Only a fresh session draws the same numbers again, so each trial costs a load.
        """
        proto = self._graph.copy_proto()
        seed_random_nodes(proto.graph, self._graph)
        seeded = self._graph.revised(proto)

        def trial(clamped: Collection[Tensor], **settings: float) -> dict[str, Value]:
            twins = [seeded.tensors[tensor.key] for tensor in clamped]
            fresh = experiment_on(seeded, twins, self._clamp, SETTINGS)
            for _ in range(runs - 1):
                fresh(inputs, twins, **settings)
            return fresh(inputs, twins, **settings)

        return trial


def without_masked(trial: Clamped, masks: Collection[Tensor]) -> tuple[Clamped, set[str]]:
    """Return a trial with 0 where these masks make an output infinite, and the outputs that this cures."""
    plain, holes = trial(()), dict[str, Array]()
    for name, lifted in trial(masks, to_one=1).items() if count_not_finite(plain.values()) else ():
        value = plain[name]
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and _has_shape(lifted, value.shape):
            masked = np.isinf(value) & np.isfinite(np.asarray(lifted))
            if masked.any() and not masked.all():
                holes[name] = masked

    def filled(outputs: dict[str, Value]) -> dict[str, Value]:
        fitting = (name for name in holes if _has_shape(outputs[name], holes[name].shape))
        return outputs | {name: np.where(holes[name], 0, np.asarray(outputs[name])) for name in fitting}

    plain = filled(plain)

    def trial_without(clamped: Collection[Tensor], **settings: float) -> dict[str, Value]:
        return filled(trial(clamped, **settings))

    return trial_without, {name for name in holes if not count_not_finite([plain[name]])}


def count_not_finite(values: Iterable[Value]) -> int:
    arrays = (array for value in values for array in float_arrays_in(value))
    return sum(array.size - int(np.count_nonzero(np.isfinite(array))) for array in arrays)


def _has_shape(value: Value, shape: tuple[int, ...]) -> bool:
    return isinstance(value, np.ndarray) and value.shape == shape


def _clamp(limit: float, ops: Builder, tensor: Tensor, value: Ref, settings: Mapping[str, Ref]) -> Ref:
    """Hold the value to the limit, or to the largest finite number of its type if that is less."""
    wide = "float64" if value.dtype == "float64" else "float32"
    largest = DTYPES["float16" if is_half(tensor) else value.dtype].limits[1]
    high, low = (ops.constant(sign * min(limit, largest), wide) for sign in (1, -1))
    given = ops.cast(value, wide)

    # Unlike IsNaN, a comparison has a kernel for every opset and provider.
    is_number = ops("Or", ops("Less", given, high), ops("Greater", given, low))
    share, size = (ops.cast(settings[name], wide) for name in ("nan_share", "noise"))
    # A device leaves this node to the CPU, and a branch that reads an outer value on both gets a stale one.
    draws = ops("RandomUniformLike", ops("Neg", given), low=-1.0, high=1.0, seed=1.0)
    for_nan = ops("Add", ops("Mul", share, high), ops("Mul", draws, size))
    spread = ops("Mul", ops("Abs", draws), ops("Min", size, ops.constant(TIE_SPREAD, wide)))
    top = ops("Where", ops("Less", given, high), high, ops("Sub", high, ops("Mul", spread, high)))
    clamped = ops("Where", is_number, ops("Max", ops("Min", given, top), low), for_nan)
    stays = ops("Or", ops("Less", ops("Abs", given), high), ops("Not", ops.cast(settings["to_one"], "bool")))
    return ops.cast(ops("Where", stays, clamped, ops.constant(1, wide)), value.dtype)
