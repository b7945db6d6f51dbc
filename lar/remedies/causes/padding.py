"""Padding that fills much of a batch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from lar.errors import EngineError
from lar.inputs import names
from lar.remedies.causes.timed_model import Cause, Inputs, TimedModel, saving
from lar.tensors import Array

MIN_PADDING = 0.25
MAX_SETS = 3


def padding(timed: TimedModel) -> Iterator[Cause]:
    run = timed.run
    sets = timed.input_sets[:: -(-len(timed.input_sets) // MAX_SETS)]
    if run.model.is_stepped or run.inputs.carried or not (name := _mask_of(sets)):
        return
    masks = [np.asarray(inputs[name]) == (0 if names.marks_padding(name) else 1) for inputs in sets]
    empty = 1 - sum(int(mask.sum()) for mask in masks) / sum(mask.size for mask in masks)
    if not MIN_PADDING <= empty < 1:
        return
    words = f"{empty:.0%} of the tokens are padding, by {name}, and the model computes them all the same."
    shapes = {port.name: port.shape or (None, None) for port in run.model.signature.inputs}
    is_batch_fixed, is_length_fixed = (isinstance(size, int) for size in shapes.get(name, (None, None)))
    if is_length_fixed:
        yield Cause("padding", words, "Export the model with a free length, and pad less.", 100 * empty)
        return
    advice = "Put items of like lengths into one batch, and pad only to the longest of them."
    if not timed.affords(loads=1, runs=7 * len(sets)):
        yield Cause("padding", words, advice, 100 * empty)
        return

    def time(batches: Sequence[Inputs]) -> float:
        return sum(timed.burst_ms(run.model.inference(), [batch]) for batch in batches)

    unpadded = [
        batch
        for inputs, mask in zip(sets, masks, strict=True)
        for batch in _without_padding(inputs, mask, may_split=not is_batch_fixed)
    ]
    with suppress(EngineError):  # A length that is declared free need not be so.
        if share := saving(lambda: time(sets), lambda: time(unpadded)):
            yield Cause("padding", words, advice, 100 * empty, 100 * share)


def _mask_of(sets: Sequence[Inputs]) -> str | None:
    """Return the name of the input that tells real tokens from padding."""
    for name in sets[0]:
        if names.is_mask(name) and names.is_about_padding(name):
            masks = [np.asarray(inputs.get(name)) for inputs in sets]
            if all(mask.ndim == 2 and mask.size and np.isin(mask, (0, 1)).all() for mask in masks):
                return name
    return None


def _without_padding(inputs: Inputs, is_real: Array, *, may_split: bool) -> Iterator[Inputs]:
    """Yield the same tokens in a few batches, in each of which no item is under half as long as another."""
    lengths = np.maximum(is_real.sum(axis=1), 1)
    groups = np.log2(lengths.max() / lengths).astype(int) if may_split else np.zeros_like(lengths)
    real_first = np.argsort(~is_real, axis=1, kind="stable")
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        yield _taken(inputs, is_real.shape, rows, real_first[rows, : lengths[rows].max()])


def _taken(inputs: Inputs, padded: tuple[int, ...], rows: Array, places: Array) -> Mapping[str, Array]:
    taken = {}
    for name, value in inputs.items():
        array = np.asarray(value)
        if array.shape[:2] == padded:
            array = array[rows[:, None], places]
        elif array.shape[:1] == padded[:1]:
            array = array[rows]
        taken[name] = array
    return taken
