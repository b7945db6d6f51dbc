"""Calling the files of a model, and keeping what one call leaves for the next."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import numpy as np

from lar.engine.binding import Binding, Held, has_own_memory
from lar.errors import EngineError
from lar.generation.export import Component, Export
from lar.models.base import StandIns
from lar.models.stepped import Call, CallObserver
from lar.tensors import Array, Value

Describe = Callable[[Mapping[str, Value]], Call]
"""Makes the record of a call from all its inputs. Only a run that is observed pays for that."""


class CacheKeeper(ABC):
    """Serves one batch of one generation."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._cross = {state.port.name for state in export.states if state.is_cross}

    @abstractmethod
    def put(self, name: str, value: Value) -> None:
        """Give this value to every later call that has the input."""

    @abstractmethod
    def call(self, part: Component, inputs: Mapping[str, Value], describe: Describe) -> Array:
        """Run a part on these inputs and on what is kept. Return its logits, or an empty array."""

    def step(self, inputs: Mapping[str, Array], describe: Describe) -> Array:
        """Run the decoder on one token. Return a row of logits for each text, valid until the next step."""
        logits = self.call(self._export.decoder, inputs, describe)
        return logits.reshape(len(logits), -1)

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The size of the states in bytes."""


class HostCache(CacheKeeper):
    """Keeps arrays. On the CPU they are the engine's own memory, so nothing is copied between calls."""

    def __init__(
        self, export: Export, batch: int, observe: CallObserver | None, stand_ins: StandIns, *, is_timed: bool
    ) -> None:
        super().__init__(export)
        self._values: dict[str, Value] = {state.port.name: state.empty(batch) for state in export.states}
        self._observe, self._made = observe, set[str]()
        self._runs = {
            part: stand_ins.get(
                part.model, part.model.timed_outputs_for if is_timed else part.model.outputs_for
            )
            for part in export.parts
        }
        self._takes = {part: part.takes for part in (export.starter, export.decoder)}

    def put(self, name: str, value: Value) -> None:
        self._values[name] = value

    def call(self, part: Component, inputs: Mapping[str, Value], describe: Describe) -> Array:
        inputs = {**inputs, **{name: self._values[name] for name in self._takes.get(part, ())}}
        try:
            if self._observe:
                with self._observe(call := describe(inputs)):
                    call.outputs = outputs = self._runs[part](inputs)
            else:
                outputs = self._runs[part](inputs)
        except EngineError as error:
            error._call = describe(inputs)
            raise
        # A merged decoder's later calls give out empty stand-ins for the cross-attention.
        self._values |= {
            name: outputs[output] for name, output in part.gives.items() if name not in self._made
        }
        self._made |= self._cross & part.gives.keys()
        return np.asarray(outputs[part.logits.name]) if part.logits else np.empty(0)

    @property
    def nbytes(self) -> int:
        return sum(np.asarray(self._values[name]).nbytes for name in self._export.kept)


class BoundCache(CacheKeeper):
    """Keeps the engine's own values: on its device, and in one buffer for input and output where it can."""

    def __init__(self, export: Export, batch: int, capacity: int, *, is_timed: bool) -> None:
        super().__init__(export)
        self._bindings = {
            part: Binding(
                part.model._timed_session() if is_timed else part.model.checked_session(),
                part.model.engine.device,
            )
            for part in export.parts
        }
        self._takers: dict[str, list[Binding]] = {}
        for part in {export.starter, export.decoder}:
            for name in part.takes:
                self._takers.setdefault(name, []).append(self._bindings[part])
        self._in_place = {state.port.name for state in export.shared}
        self._fetched = {part: dict(part.gives) for part in export.parts}
        self._sizes: dict[str, int] = {}
        self._rerun = self._bindings[export.decoder].rerun
        self._logits: Array | None = None
        """The buffer in which the steps put their logits, once there is nothing else to fetch."""
        for state in export.states:
            name = state.port.name
            empty = state.empty(batch, capacity if name in self._in_place else 0)
            if name in self._in_place and not has_own_memory(export.decoder.model.engine.device):
                self._keep(name, Held.of(empty))
            else:  # A device's first call makes the buffer there.
                self.put(name, empty)

    def put(self, name: str, value: Value | Held) -> None:
        for binding in self._takers.get(name, ()):
            binding.feed(name, value)

    def call(self, part: Component, inputs: Mapping[str, Value], describe: Describe) -> Array:
        binding, fetched = self._bindings[part], dict(self._fetched[part])
        for name, value in inputs.items():
            binding.feed(name, value)
        logits, held = binding.run(part.logits.name if part.logits else None, fetched.values())
        for name, output in fetched.items():
            self._keep(name, held[output])
        return logits

    def step(self, inputs: Mapping[str, Array], describe: Describe) -> Array:
        if self._logits is not None:
            self._rerun(inputs)
            return self._logits
        decoder = self._export.decoder
        assert decoder.logits
        logits = self.call(decoder, inputs, describe).copy()
        rows = logits.reshape(len(logits), -1)
        if not self._fetched[decoder]:
            self._bindings[decoder].write_into(decoder.logits.name, Held.of(logits))
            self._logits = rows
        return rows

    @property
    def nbytes(self) -> int:
        return sum(self._sizes.get(name, 0) for name in self._export.kept)

    def _keep(self, name: str, value: Held) -> None:
        decoder = self._export.decoder
        self._sizes[name] = value.nbytes
        self.put(name, value)
        if name in self._in_place:
            self._bindings[decoder].write_into(decoder.gives[name], value)
        if name in self._in_place or name in self._cross:
            self._fetched[decoder].pop(name, None)
