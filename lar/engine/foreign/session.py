"""A session that lives in another process."""

import itertools
import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lar.engine.foreign.channel import Packed
from lar.engine.foreign.installation import Installation
from lar.engine.foreign.process import RequestFailed
from lar.engine.options import release_of
from lar.engine.session import RUN_FAILED, Part, Session, beyond_numpy, pack, refusal, unpack
from lar.errors import EngineError, UsageError
from lar.tensors.types import DTYPES, Port, Value, is_exotic, parse_port

_numbers = itertools.count()


def parse_ports(described: Sequence[Sequence[Any]]) -> list[Port]:
    return [parse_port(name, type_text, tuple(shape)) for name, type_text, shape in described]


class ForeignSession(Session):
    can_bind = False

    def __init__(self, installation: Installation, run_options: Any, *request: Any) -> None:
        """Have the other process open it. `request` has the arguments of the worker's `open`."""
        self._installation, self._run_options = installation, run_options
        self._opening = request
        opened = self._open()
        self.providers: list[str] = opened["providers"]
        self.inputs, self.outputs, self.defaults = map(parse_ports, opened["ports"])
        self.release = release_of(installation.facts["onnxruntime"])

    def inference(self, outputs: Sequence[str] | None = None, *, model: object = None) -> "ForeignInference":
        wanted = set(outputs or ())
        fetched = [port for port in self.outputs if not wanted or port.name in wanted]
        if beyond_numpy([*fetched, *self.inputs]) and not self._installation.facts["has_raw_values"]:
            types = sorted({p.type_name for p in (*fetched, *self.inputs) if beyond_numpy([p])})
            version = self._installation.facts["onnxruntime"]
            raise UsageError(f"onnxruntime {version} cannot exchange {' or '.join(types)} with Python")
        return ForeignInference(self, outputs, model, is_raw=beyond_numpy(fetched))

    def parts(self) -> list[Part]:
        return [Part.of(provider, nodes) for provider, nodes in self._request("parts")]

    def profiling_start_ns(self) -> int:
        return int(self._request("profiling_start_ns"))

    def end_profiling(self) -> Path:
        if self._process.crash:  # Another error is on its way to the user.
            return Path(os.devnull)
        return Path(self._request("end_profiling"))

    def _open(self) -> Any:
        self._process, self._number = self._installation.process(), next(_numbers)
        weakref.finalize(self, self._process.released.append, self._number)
        return self._process.request("open", self._number, *self._opening)

    def _request(self, name: str, *arguments: Any) -> Any:
        if self._process.crash:  # That was on other inputs, or in another session.
            self._open()
        return self._process.request(name, self._number, *arguments)


class ForeignInference:
    """Runs a session there. The other process reads the clock, so no time includes a transfer."""

    def __init__(
        self, session: ForeignSession, outputs: Sequence[str] | None, model: object, *, is_raw: bool
    ) -> None:
        """With `is_raw`, all values pass as the engine's own, as an output is of a type that numpy lacks."""
        self._session, self._outputs, self._model = session, list(outputs) if outputs else None, model
        self._is_raw = is_raw

    def __call__(self, inputs: Mapping[str, Value]) -> Sequence[Value]:
        outputs, elapsed_ns = self._request("run", inputs, self._outputs)
        self._session._installation.busy_ns += elapsed_ns
        return [_unpacked(value) if isinstance(value, Packed) else value for value in outputs]

    def burst_ns(self, inputs: Mapping[str, Value], runs: int, seconds: float) -> float:
        """Return the median of so many runs, or of those that fit into the seconds. The cores end idle."""
        latencies = self._request("burst", inputs, runs, seconds)
        self._session._process.request("rest")
        return float(np.median(latencies))

    def _request(self, name: str, inputs: Mapping[str, Value], *arguments: Any) -> Any:
        try:
            if self._session._run_options.terminate:
                raise EngineError(RUN_FAILED, "The run was cancelled.")
            try:
                return self._session._request(name, self._feeds(inputs), self._is_raw, *arguments)
            except (RequestFailed, TypeError) as error:
                raise refusal(RUN_FAILED, error) from error
        except EngineError as error:
            error._model, error._inputs = self._model, inputs
            raise

    def _feeds(self, inputs: Mapping[str, Value]) -> dict[str, Any]:
        if self._is_raw:
            return {name: _packed(value) for name, value in inputs.items() if value is not None}
        return {name: _packed(value) if is_exotic(value) else value for name, value in inputs.items()}


def _packed(value: Any) -> Packed:
    memory, dtype = pack(value)
    return Packed(
        dtype.code, list(value.shape), memory.view(f"u{memory.itemsize}") if is_exotic(value) else memory
    )


def _unpacked(value: Packed) -> Value:
    return unpack(value.memory, DTYPES[value.code], value.shape)
