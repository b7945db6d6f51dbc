"""Profiling a generation, each phase by itself."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle, islice
from typing import TYPE_CHECKING

import numpy as np

from lar.engine.binding import InPlace
from lar.generation.export import Export
from lar.generation.roles import Role
from lar.models.stepped import Call, SteppedModel
from lar.tensors import Value
from lar.timing.even_sample import EvenSample

if TYPE_CHECKING:
    from lar.profiling.trace import Trace

MAX_CALLS = {"encode": 3, "prefill": 3, "decode": 16}
"""The engine keeps 2 kB for each call of a kernel, and a language model has thousands of kernels."""


def profile_phases(model: SteppedModel, export: Export, inputs: Mapping[str, Value]) -> "dict[str, Trace]":
    """Profile each phase: encode and prefill a few times over, and steps from all over the decoding."""
    samples: dict[str, EvenSample[Call]] = {}

    @contextmanager
    def keep(call: Call) -> Iterator[None]:
        kept = Call(call.label, call.model, call.inputs)
        # A forced start is fed to the decoder of a pair, but it is the starter that is meant by prefill.
        sample = samples.setdefault(call.label, EvenSample(MAX_CALLS[call.label]))
        if not sample.items or sample.items[0].model is call.model:
            sample.offer(kept, kept.inputs)
        yield

    model.replay(inputs, keep)
    model.release()  # Or the weights are in memory twice.
    traces = {}
    for label, sample in samples.items():
        sets = [_as_timed(export, call) for call in sample.items[: None if label == "decode" else 1]]
        runs = [sets[0], *islice(cycle(sets), max(len(sets), MAX_CALLS["prefill"]))]
        traces[label] = sample.items[0].model.profile(runs, 1)
    return traces


def _as_timed(export: Export, call: Call) -> Mapping[str, Value]:
    """Return a call's inputs with the cache in one shared buffer, as in the timed run.

    Attention would otherwise copy the whole cache, which it does not do in the timed run.
    """
    if not (shared := export.shared) or call.label == "encode":
        return call.inputs
    room = np.asarray(call.inputs[export.decoder.roles[Role.TOKENS].name]).shape[1]
    inputs = InPlace(call.inputs, {state.output: state.port.name for state in shared})
    for state in (state for state in shared if state.axis is not None):
        past = np.asarray(inputs[state.port.name])
        inputs[state.port.name] = np.concatenate([past, state.empty(len(past), room)], state.axis)
    return inputs
