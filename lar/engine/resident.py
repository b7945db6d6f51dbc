"""Running a session on tensors that lie on its device, in steps that can be timed apart."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime as ort

from lar import text
from lar.engine.providers import facts_of
from lar.engine.session import RUN_FAILED, Session, from_engine, refusal, to_engine
from lar.engine.settings import TRIAL_MODEL, Engine, Source
from lar.errors import LarError, UsageError
from lar.tensors.types import DTYPES, Array, Value

MAX_CAPTURES = 32
"""The most changes of shape that are allowed.

Each change of shape takes a new session. Checks try a few, but a feed of many would never end.
"""


def unbindable(session: Session) -> list[str]:
    """Return the names of the inputs and outputs that no device can hold."""
    ports = (*session.inputs, *session.outputs)
    return [port.name for port in ports if port.containers or not port.dtype or port.dtype.kind == "string"]


class ResidentRun:
    """An inference in three steps. Each has ended on the device when it returns. It serves one thread."""

    def __init__(self, session: Session, engine: Engine, model: object) -> None:
        """Take over a session, whose errors are marked as those of `model`."""
        if names := unbindable(session):
            raise UsageError(
                f"--device_io: a device holds only tensors of numbers, unlike {text.listing(names)}"
            )
        self._session, self._model = session, model
        self._memory = facts_of(engine.device.provider).memory, engine.device.index
        self._binding: Any = None
        self._fence: Any = None
        self._buffers: dict[str, Any] = {}
        self._inputs: Mapping[str, Value] = {}
        self._last_outputs: list[tuple[Value, Any]] = []
        """Each output of the last run, as an array and as the tensor that is still on the device."""
        with self._blamed():
            # WebGPU takes no notice of synchronisation. Only reading from the device waits for its queue.
            if self._memory[0] == "webgpu":
                self._fence_session = replace(engine, threads=1).open(Source(TRIAL_MODEL))._session
                self._fence = self._fence_session.io_binding()  # It holds one number on the device.
                self._fence.bind_cpu_input("x", np.zeros((), np.float32))
                self._fence.bind_output("y", *self._memory)
                self._fence_session.run_with_iobinding(self._fence)
        self._unsynchronised = _run_options("disable_synchronize_execution_providers", "1")

    def __del__(self) -> None:
        """Free the tensors before the session.

        A tensor that outlives the session whose allocator made it crashes the process.
        """
        self._fence = None
        self._unbind()

    def __call__(self, inputs: Mapping[str, Value]) -> Sequence[Value]:
        self.copy_in(inputs)
        self.compute()
        return self.copy_out()

    def copy_in(self, inputs: Mapping[str, Value]) -> None:
        """Put the inputs on the device. One that is an output of the last run is there already."""
        self._inputs = inputs
        with self._blamed():
            self._bind(inputs)
            self._binding.synchronize_inputs()
            self._wait()

    def compute(self) -> None:
        with self._blamed():
            self._session._session.run_with_iobinding(self._binding, self._session._run_options)
            self._binding.synchronize_outputs()
            self._wait()

    def launch(self) -> None:
        """Queue the work of `compute` without waiting for it. `compute` must be called next."""
        with self._blamed():
            self._session._session.run_with_iobinding(self._binding, self._unsynchronised)

    def copy_out(self) -> Sequence[Value]:
        with self._blamed():
            values = self._binding.get_outputs()
            is_native = all(port.dtype and port.dtype.is_native for port in self._session.outputs)
            arrays = self._binding.copy_outputs_to_cpu() if is_native else list(map(from_engine, values))
        self._last_outputs = list(zip(arrays, values, strict=True))
        return list(arrays)

    def _bind(self, inputs: Mapping[str, Value]) -> None:
        native, held = self._session._session, {id(array): value for array, value in self._last_outputs}
        binding = native.io_binding()
        for name, value in inputs.items():  # Binding copies a tensor to where the session reads it.
            binding.bind_ortvalue_input(name, held.get(id(value)) or to_engine(np.asarray(value, order="C")))
        for port in self._session.outputs:
            is_for_host = port.name in self._session.on_host[1] or not (port.dtype and port.dtype.is_native)
            binding.bind_output(port.name, *(() if is_for_host else self._memory))
        self._binding, self._last_outputs = binding, []

    def _unbind(self) -> None:
        self._binding, self._last_outputs, self._buffers = None, [], {}

    def _wait(self) -> None:
        if self._fence:
            self._fence.copy_outputs_to_cpu()

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except LarError:
            raise
        except Exception as error:
            refused = refusal(RUN_FAILED, error)
            refused._model, refused._inputs = self._model, self._inputs
            raise refused from error


class CapturedRun(ResidentRun):
    """Replays the launches of one run, which hold the addresses of its tensors. So the buffers are fixed."""

    def __init__(
        self, session: Session, engine: Engine, model: object, reopen: Callable[[], Session]
    ) -> None:
        super().__init__(session, engine, model)
        self._reopen, self._captures = reopen, 0
        self._recorded: object = None
        """What the recorded launches hold of the inputs."""

    def _bind(self, inputs: Mapping[str, Value]) -> None:
        arrays = {name: np.asarray(value, order="C") for name, value in inputs.items()}
        # What the host reads, such as a Slice's bounds, goes into the recorded launches as it is.
        on_host = self._session.on_host[0]
        recorded = {name: (v.shape, v.tobytes() if name in on_host else None) for name, v in arrays.items()}
        if recorded == self._recorded:
            for name, buffer in self._buffers.items():
                buffer.update_inplace(arrays[name])
        else:
            self._recorded = None
            self._allocate_for(arrays)
            self.compute()  # The first run records, and is no replay.
            self._recorded = recorded

    def _allocate_for(self, arrays: Mapping[str, Array]) -> None:
        if self._captures == MAX_CAPTURES:
            raise UsageError(
                f"--graph_capture needs inputs of one shape, and theirs has changed {MAX_CAPTURES} times",
                "An input that the host reads, such as a size, must keep its value too.",
                "Pad them to one shape, or use --device_io alone.",
            )
        if self._captures:  # TensorRT would replay its one graph for any shape.
            self._unbind()
            self._session = self._reopen()
        self._captures += 1
        native = self._session._session
        outputs = native.run(None, arrays, _run_options("gpu_graph_id", "-1"))
        self._binding = native.io_binding()
        self._buffers = {name: self._allocate(array) for name, array in arrays.items()}
        for name, buffer in self._buffers.items():
            buffer.update_inplace(arrays[name])  # First, as binding copies one that the host reads.
            self._binding.bind_ortvalue_input(name, buffer)
        for port, array in zip(self._session.outputs, outputs, strict=True):
            self._binding.bind_ortvalue_output(port.name, self._allocate(array))

    def _allocate(self, like: Array) -> Any:
        code = DTYPES[like.dtype.name].code
        try:
            return ort.OrtValue.ortvalue_from_shape_and_type(like.shape, code, *self._memory)
        except RuntimeError as error:
            message = (
                f"--graph_capture needs fixed buffers, which onnxruntime cannot allocate on {self._memory[0]}"
            )
            raise UsageError(message, *refusal("", error).details) from error


def _run_options(key: str, value: str) -> Any:
    options = ort.RunOptions()
    options.add_run_config_entry(key, value)
    return options
