"""The other side of a comparison: which model it is, how it runs, and what it is fed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from lar import DeviceError, LarError, Run, UsageError, find_device, text
from lar.flags import path
from lar.tensors import Port, Value, conform

UNOPTIMIZED = ("unoptimized", "unoptimised")


class Reference:
    def __init__(self, spec: str, run: Run) -> None:
        """Choose it, and read nothing yet."""
        self.spec, self._run = spec, run
        file, self._engine = path(spec), run.engine
        self.is_other_file = file.is_file() or file.suffix.lower() in (".onnx", ".ort") or len(file.parts) > 1
        if spec.lower() in UNOPTIMIZED:
            self.is_other_file, self._engine = False, replace(run.engine, optimization="none")
        elif self.is_other_file:
            run.protect(file)
        else:
            try:
                device = find_device(spec, run.engine)
            except DeviceError as error:
                kinds = "REF is unoptimized, a device or a model file."
                hints = text.suggestion(spec.lower(), UNOPTIMIZED[:1]) or error.details
                raise DeviceError(f"--compare: {error.message}", *hints, kinds) from error
            self._engine = replace(run.engine, device=device, provider_options={})
        self.model = run.open_model(file if self.is_other_file else run.model.path)
        self._noted: set[str] = set()
        is_same_file = self.model.path.resolve() == run.model.path.resolve()
        self.is_itself = is_same_file and self._engine == run.engine

    def load(self) -> None:
        with self.blamed():
            self.model.load(self._engine, self._run.timeline)
            for file in self.model.data_files():
                self._run.protect(file)
        ours, theirs = self._run.model.signature, self.model.signature
        self._inputs = self._pair("input", ours.inputs, theirs.inputs)
        self.outputs = self._pair("output", ours.outputs, theirs.outputs)
        """Its ports, by the name of the model's output that each stands for."""
        self._inputs |= {port.name: port for port in theirs.defaults}
        if unfed := [port.name for port in theirs.inputs if port not in self._inputs.values()]:
            raise UsageError(
                f"--compare: {self.spec} has inputs that the model lacks: {text.listing(unfed)}",
                f"The model's inputs: {text.listing([port.name for port in ours.inputs], 12) or 'none'}",
            )

    def feed(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """The model's inputs, under the reference's names and in its types."""
        fed = {}
        for name, value in inputs.items():
            if port := self._inputs.get(name):
                is_float = isinstance(value, np.ndarray) and port.dtype and port.dtype.kind == "float"
                if (
                    is_float
                    and isinstance(value, np.ndarray)
                    and port.dtype
                    and value.dtype != port.dtype.numpy
                ):
                    self._note(f"{port.name} is rounded to {port.dtype.name} for {self.spec}")
                    with np.errstate(over="ignore"):
                        value = value.astype(port.dtype.numpy)
                with self.blamed():
                    fed[port.name] = (
                        conform(value, port, "the model's input") if self.is_other_file else value
                    )
        return fed

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Say of an error in the block that it is the reference's."""
        try:
            yield
        except LarError as error:
            raise type(error)(f"--compare {self.spec}: {error.message}", *error.details) from error

    def _pair(self, noun: str, ours: Sequence[Port], theirs: Sequence[Port]) -> dict[str, Port]:
        """By name. If as many are left over on both sides, those go by their order."""
        names = {port.name for port in ours}
        paired = {port.name: port for port in theirs if port.name in names}
        unpaired = [port.name for port in ours if port.name not in paired]
        spare = [port for port in theirs if port.name not in names]
        if len(unpaired) == len(spare):
            for name, port in zip(unpaired, spare, strict=True):
                self._note(f"the {noun} {port.name} of {self.spec} is taken for {name}")
                paired[name] = port
        return paired

    def _note(self, line: str) -> None:
        if line not in self._noted:
            self._noted.add(line)
            self._run.note(line)
