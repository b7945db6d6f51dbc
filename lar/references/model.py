"""A second model that runs on the first one's inputs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np

from lar import text
from lar.context.run import Run
from lar.engine import Engine
from lar.errors import LarError, UsageError
from lar.models.base import Model
from lar.results.findings import Finding
from lar.tensors import Port, Value, conform


class ReferenceModel:
    """A second model to run on the first one's inputs: another file, a variant, or the run's own model."""

    def __init__(self, run: Run, path: Path | Model, engine: Engine, label: str) -> None:
        """Set up the reference without reading anything yet.

        `label` starts its errors, and is usually a flag with its value.

        In place of a path it takes a model, such as one that `GraphModel.derive` has made in memory.
        """
        self.model = path if isinstance(path, Model) else run.open_model(path)
        run.protect(self.model.path)
        self._run, self._engine, self._label = run, engine, label
        self._note = cache(run.note)  # Each line once, however many input sets it is true of.

    def load(self) -> None:
        """Load it, after the run's own model."""
        with self.blamed():
            self.model.load(self._engine, self._run.timeline)
            self._run.protect_model(self.model)
            if not self.model.signature.outputs:
                self.model.signature = self._run.model.signature
            for warning in self.model.warnings:
                self._run.add_finding(Finding("reference", "warning", warning))
            ours, theirs = self._run.model.signature, self.model.signature
            self._inputs = self._pair("input", ours.inputs, theirs.inputs)
            self._inputs |= {port.name: port for port in theirs.defaults}
            if unfed := [port.name for port in theirs.inputs if port not in self._inputs.values()]:
                raise UsageError(
                    f"it has inputs that the model lacks: {text.listing(unfed)}",
                    f"The model's inputs: {text.listing([port.name for port in ours.inputs], 12) or 'none'}",
                )

    def pair_outputs(self) -> dict[str, Port]:
        """Return its outputs, by the name of the model's output that each stands for."""
        return self._pair("output", self._run.model.signature.outputs, self.model.signature.outputs)

    def feed(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Return the model's inputs, under its names and in its types."""
        if self.model.path == self._run.model.path:
            return dict(inputs)
        ports = {name: self._inputs[name] for name in inputs if name in self._inputs}
        with self.blamed():
            return {
                port.name: conform(self._rounded(inputs[name], port), port, "the model's input")
                for name, port in ports.items()
            }

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Say of an error in the block whose it is."""
        try:
            yield
        except LarError as error:
            raise type(error)(f"{self._label}: {error.message}", *error.details) from error

    def _rounded(self, value: Value, port: Port) -> Value:
        dtype = port.dtype
        if (
            not (isinstance(value, np.ndarray) and dtype and dtype.kind == "float")
            or value.dtype == dtype.numpy
        ):
            return value
        self._note(f"{port.name} is rounded to {dtype.name} for {self.model.path}")
        with np.errstate(over="ignore"):
            return value.astype(dtype.numpy)

    def _pair(self, noun: str, ours: Sequence[Port], theirs: Sequence[Port]) -> dict[str, Port]:
        """Pair the ports of both models by name.

        If equally many are left over on both sides, pair those by their order.
        """
        names = {port.name for port in ours}
        paired = {port.name: port for port in theirs if port.name in names}
        unpaired = [port.name for port in ours if port.name not in paired]
        spare = [port for port in theirs if port.name not in names]
        if len(unpaired) == len(spare):
            for name, port in zip(unpaired, spare, strict=True):
                self._note(f"the {noun} {port.name} of {self.model.path} is taken for {name}")
                paired[name] = port
        return paired
