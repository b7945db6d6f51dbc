"""What the other process does for lar. Each public method answers the request of its name."""

from __future__ import annotations

import ctypes
import os
import platform
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnxruntime as ort

from lar.engine.devices import Device, take_inventory
from lar.engine.foreign.channel import Packed, receive, send
from lar.engine.idle import let_threads_rest
from lar.engine.options import DATA_FOLDER, SessionSetup, release_of

KNOWS_DATA_FOLDER = (1, 21)
NUMPY_TYPES = range(1, 16)
"""ONNX's numbers for the types that numpy has."""


class Worker:
    def __init__(self) -> None:
        self._release = release_of(ort.__version__)
        self._sessions: dict[int, Any] = {}
        if os.environ.get("ORT_DISABLE_TELEMETRY") != "0":  # Older builds know no such variable.
            ort.disable_telemetry_events()

    def serve(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        """Answer requests until lar has gone. Each also names the sessions that lar has let go of."""
        send(replies, self._describe())
        with suppress(EOFError, BrokenPipeError):
            while True:
                self._answer(requests, replies)

    def devices(self) -> list[Any]:
        """Return the provider and the index of each device."""
        if hasattr(ort, "get_ep_devices"):
            return [[device.provider, device.index] for device in take_inventory().devices]
        return [[provider, 0] for provider in ort.get_available_providers()]

    def open(
        self,
        number: int,
        model: bytes | str,
        settings: list[Any],
        device: list[Any],
        provider_options: dict[str, str],
    ) -> dict[str, Any]:
        options = self._options(settings)
        providers = self._find_device(*device).attach(options, provider_options)
        with self._with_its_data(model, SessionSetup(*settings)) as readable:
            session = ort.InferenceSession(readable, options, providers, enable_fallback=0)
        session.disable_fallback()
        self._sessions[number] = session
        groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        return {"providers": session.get_providers(), "ports": [_ports(group) for group in groups]}

    def infer_outputs(self, model: bytes, settings: list[Any]) -> list[Any]:
        native = ort.capi.onnxruntime_pybind11_state
        return _ports(native.InferenceSession(self._options(settings), model, False, False).outputs_meta)

    def run(self, number: int, inputs: dict[str, Any], is_raw: bool, names: Any) -> list[Any]:
        """Return the outputs, and the nanoseconds that they took."""
        run, feeds = self._prepare(number, inputs, is_raw)
        start = time.perf_counter_ns()
        outputs = run(names, feeds)
        elapsed = time.perf_counter_ns() - start
        return [list(map(_from_engine, outputs)) if is_raw else outputs, elapsed]

    def burst(self, number: int, inputs: dict[str, Any], is_raw: bool, runs: int, seconds: float) -> Any:
        """Return the nanoseconds of each of so many runs, or of those that fit into the seconds."""
        (run, feeds), now = self._prepare(number, inputs, is_raw), time.perf_counter_ns
        deadline, latencies = now() + seconds * 1e9, list[int]()
        while not latencies or (len(latencies) < runs and now() < deadline):
            start = now()
            outputs = run(None, feeds)
            latencies.append(now() - start)
            del outputs
        return np.array(latencies)

    def rest(self) -> None:
        let_threads_rest()

    def parts(self, number: int) -> list[Any]:
        assigned = getattr(self._sessions[number], "get_provider_graph_assignment_info", list)
        return [[p.ep_name, [[node.name, node.domain] for node in p.get_nodes()]] for p in assigned()]

    def profiling_start_ns(self, number: int) -> Any:
        return self._sessions[number].get_profiling_start_time_ns()

    def end_profiling(self, number: int) -> Any:
        return self._sessions[number].end_profiling()

    def _answer(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        released, name, arguments = receive(requests)
        for number in released:
            self._sessions.pop(number, None)
        try:
            # An old engine's output may be a view of its input, so both live until it is sent.
            send(replies, [None, getattr(self, name)(*arguments)])
        except UnicodeDecodeError as error:  # A message with a name that is not UTF-8.
            send(replies, [error.object.decode(errors="replace"), None])
        except Exception as error:
            send(replies, [str(error) or type(error).__name__, None])

    def _describe(self) -> dict[str, Any]:
        return {
            "onnxruntime": ort.__version__,
            "package": getattr(ort, "package_name", "") or "onnxruntime",
            "python": platform.python_version(),
            "numpy": np.__version__,
            "providers": ort.get_available_providers(),
            "has_raw_values": hasattr(ort.OrtValue, "tensor_size_in_bytes"),
        }

    def _options(self, fields: list[Any]) -> Any:
        settings = SessionSetup(*fields)
        ort.set_default_logger_severity(settings.attributes["log_severity_level"])
        options = settings.as_options()
        for library in settings.libraries:
            options.register_custom_ops_library(library)
        return options

    def _find_device(self, provider: str, index: int) -> Device:
        device = Device(provider, index)
        if device.is_cpu or not hasattr(ort, "get_ep_devices"):
            return device
        return next(
            (d for d in take_inventory().devices if (d.provider, d.index) == (provider, index)), device
        )

    @contextmanager
    def _with_its_data(self, model: bytes | str, settings: SessionSetup) -> Iterator[bytes | str]:
        """Yield the model so that the engine finds its weights. An old one looks only beside a file."""
        if isinstance(model, str) or self._release >= KNOWS_DATA_FOLDER:
            yield model
            return
        with tempfile.TemporaryDirectory() as folder:
            if (data := settings.config[DATA_FOLDER]) != ".":
                for entry in Path(data).absolute().iterdir():
                    if os.fsencode(entry.name) in model:
                        Path(folder, entry.name).symlink_to(entry)
            file = Path(folder, f"{Path(folder).name}.onnx")
            file.write_bytes(model)
            yield str(file)

    def _prepare(self, number: int, inputs: dict[str, Any], is_raw: bool) -> tuple[Any, dict[str, Any]]:
        session = self._sessions[number]
        feeds = {name: _to_engine(v) if isinstance(v, Packed) else v for name, v in inputs.items()}
        return session.run_with_ort_values if is_raw else session.run, feeds


def _ports(arguments: Sequence[Any]) -> list[Any]:
    return [[argument.name, argument.type, argument.shape] for argument in arguments]


def _to_engine(value: Packed) -> Any:
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(value.memory, value.code)


def _from_engine(value: Any) -> Any:
    if not value.has_value() or not value.is_tensor():
        return None
    if value.element_type() in NUMPY_TYPES:
        return value.numpy()
    memory = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return Packed(value.element_type(), value.shape(), np.frombuffer(memory, np.uint8))
