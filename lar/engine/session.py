"""A compiled model, and the values and errors that come out of it."""

import copy
import ctypes
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnxruntime as ort

from lar.engine.devices import Device
from lar.engine.versions import COPIES_PASSED_INPUTS, RELEASE
from lar.errors import EngineError
from lar.tensors.types import DTYPES, Array, DType, Port, Value, is_exotic, parse_port

Inference: TypeAlias = Callable[[Mapping[str, Value]], Sequence[Value]]

RUN_FAILED = "the model failed while running"
UNKNOWN_OPERATOR = "is not a registered function/op"
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:")
# A place in the engine's C++ source, and the signature that may follow it.
_SOURCE_PLACE = re.compile(
    r"\S*[\w-]+\.(?:cc|cpp|h):\d+ "
    r"(?:[^()]*::[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])? )?"
)


class Part(NamedTuple):
    """One node, or several that a provider compiles into one kernel."""

    provider: str
    nodes: list[str]
    """The nodes' names after the engine's basic optimisations."""

    @classmethod
    def of(cls, provider: str, nodes: Iterable[Sequence[str]]) -> "Part":
        """Take each node's name and domain. The engine numbers a node that it turns to channels-last."""
        names = (
            re.sub(r"_token_\d+$", "", name) if domain == "com.ms.internal.nhwc" else name
            for name, domain in nodes
        )
        return cls(provider, list(names))


class Session:
    """A compiled model."""

    release = RELEASE
    """The version of the engine that runs it."""
    can_bind = True
    """Whether a `Binding` can run it."""

    def __init__(self, session: Any, run_options: Any) -> None:
        self._session, self._run_options = session, run_options
        self.inputs = ports_of(session.get_inputs())
        self.outputs = ports_of(session.get_outputs())
        self.defaults = ports_of(session.get_overridable_initializers())

    def inference(self, outputs: Sequence[str] | None = None, *, model: object = None) -> Inference:
        """Return a function from inputs to these outputs, or else to all, that adds next to nothing to a run.

        Its errors are marked as those of `model`.
        """
        # With None for all, a run costs what it does in the user's own script.
        names, options, run = outputs and list(outputs), self._run_options, self._session.run
        wanted = set(outputs or ())
        if beyond_numpy(port for port in self.outputs if not wanted or port.name in wanted):
            run = self._run_with_raw_outputs
        elif beyond_numpy((*self.inputs, *self.defaults)):
            run = self._run_with_raw_inputs
        passed = {port.name for port in self.inputs} & {port.name for port in self.outputs}
        if passed and not COPIES_PASSED_INPUTS:
            run = partial(_copying, run)

        def infer(inputs: Mapping[str, Value]) -> Sequence[Value]:
            try:
                return run(names, inputs, options)  # type: ignore[no-any-return]
            except Exception as error:
                refused = refusal(RUN_FAILED, error)
                refused._model, refused._inputs = model, inputs
                raise refused from error

        return infer

    @cached_property
    def on_host(self) -> tuple[set[str], set[str]]:
        """The inputs that the session reads in the host's memory, and the outputs that it makes there."""
        places = self._session.get_input_memory_infos(), self._session.get_output_memory_infos()
        inputs, outputs = (
            {port.name for port, place in zip(ports, infos, strict=True) if place.name == "Cpu"}
            for ports, infos in zip((self.inputs, self.outputs), places, strict=True)
        )
        return inputs, outputs

    def parts(self) -> list[Part]:
        """Return how the graph was dealt out to providers. Only a session on a device keeps that record."""
        return [
            Part.of(part.ep_name, [(node.name, node.domain) for node in part.get_nodes()])
            for part in self._session.get_provider_graph_assignment_info()
        ]

    def ignores(self, device: Device) -> bool:
        """Whether no node went to the device."""
        providers = set() if device.is_cpu else {part.provider for part in self.parts()}
        return bool(providers) and device.provider not in providers

    def profiling_start_ns(self) -> int:
        """Return what the times in its profile count from, on a clock that all sessions share."""
        return int(self._session.get_profiling_start_time_ns())

    def end_profiling(self) -> Path:
        return Path(self._session.end_profiling())

    def _run_with_raw_inputs(self, names: Any, inputs: Mapping[str, Any], options: Any) -> Any:
        feeds = {name: to_engine(value) if is_exotic(value) else value for name, value in inputs.items()}
        return self._session.run(names, feeds, options)

    def _run_with_raw_outputs(self, names: Any, inputs: Mapping[str, Any], options: Any) -> Any:
        feeds = {name: to_engine(value) for name, value in inputs.items() if value is not None}
        return [from_engine(value) for value in self._session.run_with_ort_values(names, feeds, options)]


def _copying(run: Callable[..., Any], *arguments: Any) -> Any:
    return copy.deepcopy(run(*arguments))


def ports_of(arguments: Iterable[Any]) -> list[Port]:
    return [parse_port(argument.name, argument.type, tuple(argument.shape)) for argument in arguments]


def refusal(what: str, error: Exception) -> EngineError:
    """Return the engine's exception in words for the user."""
    # A message with a name that is not UTF-8 arrives as the failure to decode it.
    said = error.object.decode(errors="replace") if isinstance(error, UnicodeDecodeError) else str(error)
    lines = _SOURCE_PLACE.sub("", _STATUS.sub("", said)).replace(" Status Message: ", "\n").splitlines()
    if UNKNOWN_OPERATOR in said:
        lines.append("If it is a custom operator, give its library with --c_opr_lib.")
    refused = EngineError(what, *(line.strip() for line in lines if line.strip()))
    refused.nodes = re.findall(r" node\. Name:'(.*?)' Status Message: ", said, re.DOTALL)
    refused._lines = tuple(refused.details)
    return refused


# `run` takes and returns only numpy's own types. bfloat16, float8 and int4 travel as raw memory.


def beyond_numpy(ports: Iterable[Port]) -> bool:
    return any(port.dtype and not port.dtype.is_native for port in ports)


def pack(array: Any) -> tuple[Array, DType]:
    """Return an array of the same shape whose memory is as the engine has it, and its type."""
    if not isinstance(array, np.ndarray) or array.dtype == object:
        raise TypeError("Outputs of types that numpy lacks cannot be combined with strings or sequences.")
    dtype = DTYPES[array.dtype.name]
    if dtype.bits < 8:
        bits = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, count=dtype.bits, bitorder="little")
        array = np.resize(np.packbits(bits, bitorder="little"), array.shape)
    return array, dtype


def unpack(raw: Array, dtype: DType, shape: Sequence[int]) -> Array:
    """Return the array of which these are the engine's bytes."""
    if dtype.bits < 8:
        bits = np.unpackbits(raw, count=math.prod(shape) * dtype.bits, bitorder="little")
        raw = np.packbits(bits.reshape(-1, dtype.bits), axis=1, bitorder="little")
    return raw.view(dtype.numpy).reshape(shape)


def to_engine(array: Any) -> Any:
    memory, dtype = pack(array)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(memory, dtype.code)


def from_engine(value: Any) -> Array | None:
    if not value.has_value() or not value.is_tensor():
        return None
    dtype, shape = DTYPES[value.element_type()], value.shape()
    if dtype.is_native:
        return np.asarray(value.numpy())
    raw = np.frombuffer(ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()), np.uint8)
    return unpack(raw, dtype, shape)
