"""The one module that talks to onnxruntime."""

import ctypes
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from lar.errors import EngineError
from lar.tensors.types import DTYPES, Array, Port, Value, parse_port

# Official builds send telemetry unless this is set before they initialise.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as native

ENGINE_VERSION: str = ort.__version__

Inference: TypeAlias = Callable[[Mapping[str, Value]], Sequence[Value]]
Optimization: TypeAlias = Literal["none", "basic", "extended", "all"]

_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_LOG_EVERYTHING, _LOG_WARNINGS, _LOG_FATAL = 0, 2, 4
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:")
# A place in the engine's C++ source, and the signature that may follow it.
_SOURCE_PLACE = re.compile(
    r"\S*[\w-]+\.(?:cc|cpp|h):\d+ "
    r"(?:[^()]*::[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])? )?"
)


class Source(NamedTuple):
    """A model for the engine: a file, or bytes with the folder that their external data is in."""

    model: Path | bytes
    data_folder: Path | None = None
    is_ort_format: bool = False


@dataclass
class Engine:
    """The settings that every session of a run shares. Change them in `lar_before_load`."""

    threads: int = 0
    """Threads within an operator. 0 leaves it to the engine."""
    providers: list[tuple[str, dict[str, str]]] = field(
        default_factory=lambda: [("CPUExecutionProvider", {})]
    )
    optimization: Optimization = "all"
    config: dict[str, str] = field(default_factory=dict)
    """Session configuration entries."""
    seed: int = 0
    """For the random operators of probed graphs."""
    verbose: bool = False
    _run_options: Any = field(default_factory=ort.RunOptions, init=False, repr=False)

    def open(
        self,
        source: Source,
        *,
        optimize: bool = True,
        probed: bool = False,
        profile_in: Path | None = None,
        save_as: Path | None = None,
    ) -> "Session":
        """Compile a model. `save_as` keeps the optimised graph, with its weights beside it."""
        options, config = self._options(source), {}
        options.graph_optimization_level = _LEVELS[self.optimization if optimize else "none"]
        if probed:
            # In the default order probes run last, and keep every tensor alive until then.
            options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
            options.enable_mem_pattern = False
            # Its idle threads must not spin while the timed session runs.
            config["session.force_spinning_stop"] = "1"
        if profile_in:
            options.enable_profiling = True
            options.profile_file_prefix = str(profile_in / "profile")
        if save_as:
            options.optimized_model_filepath = str(save_as)
            config["session.optimized_model_external_initializers_file_name"] = save_as.name + ".data"
            config["session.optimized_model_external_initializers_min_size_in_bytes"] = "32768"
            config["session.disable_prepacking"] = "1"
        for key, value in config.items():
            options.add_session_config_entry(key, value)
        model = source.model if isinstance(source.model, bytes) else str(source.model)
        try:
            session = ort.InferenceSession(model, options, self.providers, enable_fallback=0)
            return Session(session, self._run_options)
        except Exception as error:
            raise _refusal("onnxruntime cannot load the model", error) from error

    def output_types(self, model: bytes) -> list[Port]:
        """Let the engine infer types. It knows operators that onnx does not, and needs no kernels."""
        try:
            outputs = native.InferenceSession(self._options(Source(model)), model, False, False).outputs_meta
        except Exception as error:
            raise _refusal("onnxruntime cannot infer the types", error) from error
        return [parse_port(output.name, output.type) for output in outputs]

    def cancel(self) -> None:
        """Make runs fail at their next operator, until `resume`. Safe from any thread."""
        self._run_options.terminate = True

    def resume(self) -> None:
        self._run_options.terminate = False

    def _options(self, source: Source) -> Any:
        # The default logger belongs to the whole process, so outside --verbose it keeps its usual level.
        ort.set_default_logger_severity(_LOG_EVERYTHING if self.verbose else _LOG_WARNINGS)
        options = ort.SessionOptions()
        # A session's errors reach the user as exceptions, and its log would only repeat them.
        options.log_severity_level = _LOG_EVERYTHING if self.verbose else _LOG_FATAL
        options.intra_op_num_threads = self.threads
        config = {"session.load_model_format": "ORT" if source.is_ort_format else "ONNX", **self.config}
        if source.data_folder:
            config["session.model_external_initializers_file_folder_path"] = str(source.data_folder)
        for key, value in config.items():
            options.add_session_config_entry(key, value)
        return options


class Session:
    """A compiled model."""

    def __init__(self, session: Any, run_options: Any) -> None:
        self._session, self._run_options = session, run_options
        self.inputs = _ports(session.get_inputs())
        self.outputs = _ports(session.get_outputs())
        self.defaults = _ports(session.get_overridable_initializers())

    def inference(self, outputs: Sequence[str] | None = None) -> Inference:
        """A function from inputs to these outputs, or else to all, that adds next to nothing to a run."""
        # With None for all, a run costs what it does in the user's own script.
        names, options, run = outputs and list(outputs), self._run_options, self._session.run
        wanted = set(outputs or ())
        if _beyond_numpy(port for port in self.outputs if not wanted or port.name in wanted):
            run = self._run_with_raw_outputs
        elif _beyond_numpy((*self.inputs, *self.defaults)):
            run = self._run_with_raw_inputs

        def infer(inputs: Mapping[str, Value]) -> Sequence[Value]:
            try:
                return run(names, inputs, options)  # type: ignore[no-any-return]
            except Exception as error:
                raise _refusal("the model failed while running", error) from error

        return infer

    def end_profiling(self) -> Path:
        return Path(self._session.end_profiling())

    def _run_with_raw_inputs(self, names: Any, inputs: Mapping[str, Any], options: Any) -> Any:
        feeds = {name: _wrap(value) if _is_exotic(value) else value for name, value in inputs.items()}
        return self._session.run(names, feeds, options)

    def _run_with_raw_outputs(self, names: Any, inputs: Mapping[str, Any], options: Any) -> Any:
        feeds = {name: _wrap(value) for name, value in inputs.items() if value is not None}
        return [_unwrap(value) for value in self._session.run_with_ort_values(names, feeds, options)]


def read_ort_model(path: Path) -> Any:
    """The model table of an .ort file, through the flatbuffer classes that onnxruntime ships."""
    from onnxruntime.tools.ort_format_model.ort_flatbuffers_py.fbs.InferenceSession import InferenceSession

    return InferenceSession.GetRootAs(np.memmap(path, mode="r").data, 0).Model()


def _ports(arguments: Iterable[Any]) -> list[Port]:
    return [parse_port(argument.name, argument.type, tuple(argument.shape)) for argument in arguments]


def _refusal(what: str, error: Exception) -> EngineError:
    lines = _SOURCE_PLACE.sub("", _STATUS.sub("", str(error))).replace(" Status Message: ", "\n").splitlines()
    refusal = EngineError(what, *(line.strip() for line in lines if line.strip()))
    refusal.nodes = re.findall(r" node\. Name:'(.*?)' Status Message: ", str(error), re.DOTALL)
    return refusal


# `run` takes and returns only numpy's own types. bfloat16, float8 and int4 travel as raw memory.


def _beyond_numpy(ports: Iterable[Port]) -> bool:
    return any(port.dtype and not port.dtype.is_native for port in ports)


def _is_exotic(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray)
        and value.dtype.name in DTYPES
        and not DTYPES[value.dtype.name].is_native
    )


def _wrap(array: Any) -> Any:
    if not isinstance(array, np.ndarray) or array.dtype == object:
        raise TypeError("Outputs of types that numpy lacks cannot be combined with strings or sequences.")
    dtype = DTYPES[array.dtype.name]
    if dtype.bits < 8:
        bits = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, count=dtype.bits, bitorder="little")
        array = np.resize(np.packbits(bits, bitorder="little"), array.shape)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, dtype.code)


def _unwrap(value: Any) -> Array | None:
    if not value.has_value() or not value.is_tensor():
        return None
    dtype, shape = DTYPES[value.element_type()], value.shape()
    if dtype.is_native:
        return np.array(value.numpy())
    raw = np.frombuffer(ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()), np.uint8)
    if dtype.bits < 8:
        bits = np.unpackbits(raw, count=math.prod(shape) * dtype.bits, bitorder="little")
        raw = np.packbits(bits.reshape(-1, dtype.bits), axis=1, bitorder="little")
    return raw.view(dtype.numpy).reshape(shape)
