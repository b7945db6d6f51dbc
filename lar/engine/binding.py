"""Running a session on values that stay in the engine's memory from one run to the next."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lar.engine.devices import CPU, Device
from lar.engine.providers import facts_of
from lar.engine.session import RUN_FAILED, Session, from_engine, refusal, to_engine
from lar.tensors.types import Array, Value


class Held(NamedTuple):
    """A tensor as the engine has it, which may be on a device."""

    value: Any

    @classmethod
    def of(cls, array: Array) -> "Held":
        """Return a value that shares the array's memory."""
        return cls(to_engine(array))

    @property
    def nbytes(self) -> int:
        return int(self.value.tensor_size_in_bytes())

    @property
    def is_on_host(self) -> bool:
        return bool(self.value.device_name() == "cpu")


def has_own_memory(device: Device) -> bool:
    return bool(facts_of(device.provider).memory)


class Binding:
    """The inputs and the outputs of a session's runs. Each stays as it is until it is given anew.

    If an input lies elsewhere than the node that reads it, the engine copies it when it is bound, and not
    when it runs. So outputs stay where their nodes make them, and such an input is bound for each run.
    """

    def __init__(self, session: Session, device: Device) -> None:
        self._session, self._options = session._session, session._run_options
        self._memory = (facts_of(device.provider).memory, device.index) if has_own_memory(device) else ()
        self._read_on_host, self._made_on_host = session.on_host
        self._copied: dict[str, Held] = {}
        """The inputs that a run writes into, and that the engine copies."""
        self._fed: dict[str, Held] = {}
        self._written: dict[str, Held] = {}
        self._ready: Any = None
        """The engine's binding that `rerun` keeps from one run to the next."""

    def feed(self, name: str, value: Value | Held) -> None:
        held = value if isinstance(value, Held) else Held.of(np.asarray(value, order="C"))
        self._fed[name], self._ready = held, None

    def write_into(self, output: str, value: Held) -> None:
        """Have every later run put an output into this tensor."""
        self._written[output], self._ready = value, None

    def run(self, to_host: str | None, to_hold: Iterable[str]) -> tuple[Array, dict[str, Held]]:
        """Return one output as an array, which is empty for None, and others where the engine has them."""
        names = list(dict.fromkeys(to_hold))
        try:
            binding = self._bind(to_host, names)
            self._session.run_with_iobinding(binding, self._options)
        except Exception as error:
            raise refusal(RUN_FAILED, error) from error
        # The values refer to their places in the binding, so it must not serve another run.
        values = binding.get_outputs()
        binding.clear_binding_inputs()
        hosted = from_engine(values.pop(0)) if to_host else None
        return np.empty(0) if hosted is None else hosted, dict(zip(names, map(Held, values), strict=False))

    def rerun(self, inputs: Mapping[str, Array]) -> None:
        """Run with these inputs changed, when every output has a tensor to be written into.

        This is a step of decoding. A run leaves the processor's caches cold, so each line here costs.
        """
        try:
            binding = self._ready = self._ready or self._bind(None, [])
            for name, held in self._copied.items():
                binding.bind_ortvalue_input(name, held.value)
            for name, array in inputs.items():
                binding.bind_cpu_input(name, array)
            self._session.run_with_iobinding(binding, self._options)
        except Exception as error:
            raise refusal(RUN_FAILED, error) from error

    def _bind(self, to_host: str | None, to_hold: list[str]) -> Any:
        binding = self._session.io_binding()
        for name, held in self._fed.items():
            binding.bind_ortvalue_input(name, held.value)
        if to_host:
            binding.bind_output(to_host)
        for name in to_hold:
            binding.bind_output(name, *(() if name in self._made_on_host else self._memory))
        for name, held in self._written.items():
            binding.bind_ortvalue_output(name, held.value)
        written = {id(held) for held in self._written.values()}
        self._copied = {
            name: held
            for name, held in self._fed.items()
            if id(held) in written and held.is_on_host != (name in self._read_on_host)
        }
        return binding


class InPlace(dict[str, Value]):
    """Inputs of which some are also the buffers for outputs."""

    def __init__(self, inputs: Mapping[str, Value], buffers: Mapping[str, str]) -> None:
        """`buffers` has the input for each such output."""
        super().__init__(inputs)
        self.buffers = buffers

    def run_on(self, session: Session) -> None:
        """Run once, and drop the outputs."""
        if not session.can_bind:
            session.inference()(self)
            return
        binding = Binding(session, CPU)
        held = {name: Held.of(np.asarray(value)) for name, value in self.items()}
        for name, value in held.items():
            binding.feed(name, value)
        for output, name in self.buffers.items():
            binding.write_into(output, held[name])
        binding.run(None, [port.name for port in session.outputs if port.name not in self.buffers])
