"""The settings of a run's sessions, and making a session from them."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as native

from lar.engine import advice
from lar.engine.devices import CPU, Device
from lar.engine.options import DATA_FOLDER, SessionSetup, release_of
from lar.engine.providers import short_name
from lar.engine.session import UNKNOWN_OPERATOR, Session, ports_of, refusal
from lar.engine.versions import ENGINE_VERSION
from lar.errors import NO_ROOM, DeviceError, EngineError, ModelError, NoRoomError, UsageError
from lar.tensors.types import Dim, Port

Optimization: TypeAlias = Literal["none", "basic", "extended", "all"]
Purpose: TypeAlias = Literal["timing", "checking", "probing", "stepping"]

LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_LOG_EVERYTHING, _LOG_WARNINGS, _LOG_FATAL = 0, 2, 4
_TRIAL_BYTES = 8192
_OF_DEVICES = ("ep.", "session.disable_cpu_ep_fallback")
# ONNX's `g (float x) => (float y) { y = Identity(x) }`, in opset 13.
TRIAL_MODEL = (
    b'\x08\x07:/\n\x10\n\x01x\x12\x01y"\x08Identity\x12\x01g'
    b"Z\x0b\n\x01x\x12\x06\n\x04\x08\x01\x12\x00b\x0b\n\x01y\x12\x06\n\x04\x08\x01\x12\x00B\x02\x10\r"
)


class Source(NamedTuple):
    """A model for the engine: a file, or bytes with the folder that their external data is in."""

    model: Path | bytes
    data_folder: Path | None = None
    is_ort_format: bool = False


@dataclass
class Engine:
    """The settings that every session of a run shares. Change them in `lar_before_load`.

    A copy from `dataclasses.replace` is cancelled along with the original.
    """

    threads: int = 0
    """Threads within an operator. 0 leaves it to the engine."""
    cores: Sequence[int] = ()
    """The cores to use.

    If there are as many as threads, the engine's own threads are pinned to all but the first.
    """
    device: Device = CPU
    provider_options: dict[str, str] = field(default_factory=dict)
    optimization: Optimization = "all"
    attributes: dict[str, int | str] = field(default_factory=dict)
    """The attributes to set on onnxruntime's SessionOptions.

    A member of an enumeration is given by its name.
    """
    config: dict[str, str] = field(default_factory=dict)
    """Session configuration entries."""
    libraries: list[Path] = field(default_factory=list)
    """The libraries of custom operators."""
    seed: int = 0
    """The seed of the random operators in probed graphs."""
    tensor_budget: float = 256e6
    """The most bytes of whole tensors that a check fetches at a time."""
    verbose: bool = False
    strict_float16: bool = field(default=False, kw_only=True)
    """Whether the CPU rounds each float16 tensor of a `GraphModel` in timed runs too, and fuses none away."""
    device_io: bool = field(default=False, kw_only=True)
    """Whether a timed run starts and ends with its tensors on the device, if that has memory of its own."""
    graph_capture: bool = field(default=False, kw_only=True)
    """Whether such a run is a replay of launches that the device has recorded, if it can."""
    _run_options: Any = field(default_factory=ort.RunOptions, repr=False, compare=False)
    _forks: list["Engine"] = field(default_factory=list, repr=False, compare=False)
    _hushing: ClassVar[int] = 0
    _hush_lock: ClassVar[threading.Lock] = threading.Lock()

    def open(
        self,
        source: Source,
        *,
        optimize: bool = True,
        purpose: Purpose = "timing",
        profile_in: Path | None = None,
        save_as: Path | None = None,
        save_weights_apart: bool = True,
    ) -> Session:
        """Compile a model. `save_as` keeps the optimised graph, in the format that its ending names."""
        settings = self._settings(source)
        attributes, config = settings.attributes, settings.config
        attributes["graph_optimization_level"] = LEVELS[self.optimization if optimize else "none"]
        if purpose != "timing":
            # Its idle threads must not spin while another session runs.
            config["session.force_spinning_stop"] = "1"
        if purpose in ("probing", "stepping"):
            # In the default order probes run last, and keep every tensor alive until then.
            attributes["execution_order"] = "PRIORITY_BASED"
            attributes["execution_mode"] = "ORT_SEQUENTIAL"
            attributes["enable_mem_pattern"] = False
        if purpose == "stepping":
            # Any output that lives on would keep the whole arena alive.
            attributes["enable_cpu_mem_arena"] = False
        if not self.device.is_cpu:
            config["session.record_ep_graph_assignment_info"] = "1"
        if profile_in:
            attributes["enable_profiling"] = True
            attributes["profile_file_prefix"] = str(profile_in / "profile")
        if save_as:
            attributes["optimized_model_filepath"] = str(save_as)
            config["session.save_model_format"] = "ORT" if save_as.suffix.lower() == ".ort" else "ONNX"
            config["session.disable_prepacking"] = "1"
            if save_weights_apart:
                config["session.optimized_model_external_initializers_file_name"] = save_as.name + ".data"
                config["session.optimized_model_external_initializers_min_size_in_bytes"] = "32768"
        try:
            session = self._start(source, settings)
        except EngineError:
            _check_room(save_as)
            if self.provider_options or not self.device.is_cpu:
                self.try_device()
            raise
        _check_room(save_as)
        return session

    @property
    def _loads_side_by_side(self) -> bool:
        """Whether two sessions may load at once: a core is free, and they share no device, file or log."""
        is_plain = not (self.libraries or self.attributes or self.config or self.verbose)
        return self.device.is_cpu and self.threads != 1 and is_plain

    @property
    def _version(self) -> str:
        return ENGINE_VERSION

    @property
    def _release(self) -> tuple[int, ...]:
        return release_of(self._version)

    @property
    def _can_bind(self) -> bool:
        """Whether values can stay in the engine's memory from one run to the next."""
        return True

    def _now_ns(self) -> int:
        """Return the time on a clock that counts the engine's runs, and no transfer to another process."""
        return time.perf_counter_ns()

    def try_device(self) -> None:
        """Raise a DeviceError unless a trivial model loads."""
        source = Source(TRIAL_MODEL)
        try:
            self._start(source, self._settings(source))
        except EngineError as error:
            raise self._device_error(*error.details) from error

    def output_types(self, model: bytes) -> list[Port]:
        """Let the engine infer types. It knows operators that onnx does not, and needs no kernels."""
        return [replace(port, shape=None) for port in self._infer_outputs(Source(model))]

    def output_shapes(self, source: Source) -> dict[str, tuple[Dim, ...]]:
        """Return the shapes that the engine infers for the outputs of a model in bytes.

        Scalars are left out, as the engine reports an unknown rank in the same way.
        """
        return {port.name: port.shape for port in self._infer_outputs(source) if port.shape}

    def has_operator(self, model: bytes) -> bool:
        """Whether the engine takes the sole node of this model for an operator of its own, valid or not."""
        try:
            replace(self, threads=1)._infer_outputs(Source(model))
        except EngineError as error:
            return UNKNOWN_OPERATOR not in str(error)
        return True

    def cancel(self) -> None:
        """Make runs fail at their next operator, until `resume`. Safe from any thread."""
        self._run_options.terminate = True
        for fork in self._forks:
            fork.cancel()

    @property
    def is_cancelled(self) -> bool:
        return bool(self._run_options.terminate)

    def resume(self) -> None:
        self._run_options.terminate = False
        for fork in self._forks:
            fork.resume()

    def fork(self) -> "Engine":
        """Return a copy that is cancelled along with this one, but can also be cancelled alone."""
        self._forks.append(replace(self, _run_options=ort.RunOptions(), _forks=[]))
        return self._forks[-1]

    @contextmanager
    def hushed(self) -> Iterator[None]:
        """Keep the messages of the process-wide logger, which come in colour, for --verbose."""
        self._count_hushing(1)
        try:
            yield
        finally:
            self._count_hushing(-1)

    def _count_hushing(self, change: int) -> None:
        """Keep the logger quiet until the last of the threads that load a session is done."""
        with self._hush_lock:
            Engine._hushing += change
            usual = _LOG_FATAL if Engine._hushing else _LOG_WARNINGS
            ort.set_default_logger_severity(_LOG_EVERYTHING if self.verbose else usual)

    def _infer_outputs(self, source: Source) -> list[Port]:
        options = _options(self._settings(source))
        try:
            return ports_of(native.InferenceSession(options, source.model, False, False).outputs_meta)
        except Exception as error:
            raise refusal("onnxruntime cannot infer the types", error) from error

    def _start(self, source: Source, settings: SessionSetup) -> Session:
        model = source.model if isinstance(source.model, bytes) else str(source.model)
        options = _options(settings)
        try:
            with self.hushed():
                providers = self.device.attach(options, self.provider_options)
                session = ort.InferenceSession(model, options, providers, enable_fallback=0)
        except Exception as error:
            raise load_refusal(error) from error
        # Even without fallback, the engine only logs that a provider's libraries are missing.
        if self.device.provider not in session.get_providers():
            raise self._device_error("onnxruntime would have run the model on the CPU instead.")
        try:
            return Session(session, self._run_options)
        except UnicodeDecodeError as error:
            raise ModelError(
                "the model is damaged: an input or an output has a name that is not UTF-8"
            ) from error

    def _device_error(self, *reasons: str) -> DeviceError:
        needs = advice.when_failing(short_name(self.device.provider))
        if missing := self.device.missing_library():
            reasons = (missing,)
        hint = "Check --provider_option." if self.provider_options and not missing else needs
        return DeviceError(f"the device {self.device.name} fails to load", *reasons, hint)

    def _settings(self, source: Source) -> SessionSetup:
        attributes = {
            # A session's errors reach the user as exceptions, and its log would only repeat them.
            "log_severity_level": _LOG_EVERYTHING if self.verbose else _LOG_FATAL,
            "intra_op_num_threads": self.threads,
            **self.attributes,
        }
        config = {"session.load_model_format": "ORT" if source.is_ort_format else "ONNX", **self.config}
        if self.threads == len(self.cores) > 1:  # The engine counts processors from 1.
            config["session.intra_op_thread_affinities"] = ";".join(str(core + 1) for core in self.cores[1:])
        if isinstance(source.model, bytes):  # Up to 1.28, some optimisers fail on a model without a folder.
            config[DATA_FOLDER] = str(source.data_folder or ".")
        return SessionSetup(attributes, config, [str(library.absolute()) for library in self.libraries])


def load_refusal(error: Exception) -> EngineError:
    verb = "save" if "Unable to serialize" in str(error) else "load"
    return refusal(f"onnxruntime cannot {verb} the model", error)


def _options(settings: SessionSetup) -> Any:
    options = settings.as_options()
    for library in settings.libraries:
        try:
            options.register_custom_ops_library(library)
        except Exception as error:
            reasons = refusal("", error).details
            raise UsageError(f"cannot load custom operators from {library}", *reasons) from error
    return options


def on_cpu(engine: Engine) -> Engine:
    """Return the same settings for the CPU, without those that only a device can take."""
    config = {key: value for key, value in engine.config.items() if not key.startswith(_OF_DEVICES)}
    return replace(engine, device=CPU, provider_options={}, config=config)


def _check_room(saved: Path | None) -> None:
    """Raise an error if the files that the engine saves cannot grow.

    The engine takes a failed write for a failed load, or misses it.
    """
    for file in (saved.with_name(f"{saved.name}.data"), saved) if saved else ():
        existed = file.exists()
        size = file.stat().st_size if existed else 0
        try:
            with file.open("ab") as stream:
                stream.write(bytes(_TRIAL_BYTES))
        except OSError as error:
            if error.errno in NO_ROOM:
                message = f"cannot write the optimised model in {file.parent}: {error.strerror}"
                raise NoRoomError(message) from error
        finally:
            with suppress(OSError):
                os.truncate(file, size) if existed else file.unlink()


def read_ort_model(path: Path) -> Any:
    """Return the model table of an .ort file, through the flatbuffer classes that onnxruntime ships."""
    from onnxruntime.tools.ort_format_model.ort_flatbuffers_py.fbs.InferenceSession import InferenceSession

    return InferenceSession.GetRootAs(np.memmap(path, mode="r").data, 0).Model()
