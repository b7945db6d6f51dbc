"""Denormal numbers, each of which takes some processors a hundred times as long as another."""

import timeit
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from lar.engine.flushing import FLUSHING, on_flushing_thread
from lar.experiment.drafts import read_weight
from lar.models.mdl import GraphModel
from lar.remedies.causes.timed_model import Cause, TimedModel, saving
from lar.tensors import Array

ADVICE = "Flush them to zero, with --session_option session.set_denormal_as_zero=1."
MIN_SHARE = 0.01
MAX_WEIGHT_ELEMENTS = 30 * 10**6
"""No more than these are looked at."""


def denormals(timed: TimedModel) -> Iterator[Cause]:
    run, model = timed.run, timed.run.model
    if not (isinstance(model, GraphModel) and run.engine.device.is_cpu):
        return
    if FLUSHING.items() <= run.engine.config.items():
        return
    where = _where_seen(timed, model)
    if not slows_this_processor():
        if where:
            run.note(f"{where} are denormal numbers, which cost this processor nothing but slow many others")
    elif timed.affords(loads=2, runs=7) and (share := _saving_by_flushing(timed, model)):
        words = f"{where or 'Some activations'} are denormal numbers, which are slow on this processor."
        yield Cause("denormals", words, ADVICE, 100 * share, 100 * share)


@cache
def slows_this_processor() -> bool:
    def seconds(value: float) -> float:
        values = np.full(4096, value, np.float32)
        return min(timeit.repeat(lambda: values * np.float32(1.5), number=3, repeat=7))

    with np.errstate(under="ignore"):
        return seconds(1e-40) > 1.5 * seconds(1)


def _saving_by_flushing(timed: TimedModel, model: GraphModel) -> float:
    flushed, inputs = model.derive(), timed.input_sets[:1]
    flushed.engine = replace(model.engine, config=model.engine.config | FLUSHING)
    try:
        infer = flushed.inference()
        return saving(
            lambda: timed.burst_ms(model.inference(), inputs),
            lambda: on_flushing_thread(lambda: timed.burst_ms(infer, inputs)),
        )
    finally:
        flushed.release()


def _where_seen(timed: TimedModel, model: GraphModel) -> str:
    """Return the words for the weights or the inputs among which many are denormal, or else nothing."""
    weights = {each for node in model.graph.nodes for each in node.inputs if each and each.is_fixed}
    chosen, room = [], MAX_WEIGHT_ELEMENTS
    for weight in sorted(weights, key=lambda weight: weight.key):
        size = int(np.prod(weight.stored_shape or ()))
        if weight.dtype and weight.dtype.name == "float32" and 1 < size <= room:
            chosen.append(weight)
            room -= size
    inputs = (value for value in timed.input_sets[0].values() if isinstance(value, np.ndarray))
    for noun, arrays in {"weights": map(read_weight, chosen), "inputs": inputs}.items():
        counts = [(_count(array), array.size) for array in arrays if array.dtype == np.float32]
        found, total = sum(count for count, _ in counts), sum(size for _, size in counts)
        if found > MIN_SHARE * total:
            return f"{found / total:.0%} of the {noun}"
    return ""


def _count(values: Array) -> int:
    """Count by the bits, as a comparison would see zeros on a thread that flushes."""
    magnitudes = values.view(np.uint32) & 0x7FFFFFFF
    return int(np.count_nonzero((magnitudes > 0) & (magnitudes < 0x00800000)))
