"""A second model that runs on the first one's inputs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from lar import text
from lar.context.run import Run
from lar.engine import Engine
from lar.errors import LarError, UsageError
from lar.models.base import Model
from lar.results.findings import Finding
from lar.tensors import Port, Value, conform

RESTING = {"session.force_spinning_stop": "1"}
"""Without this, a session's idle threads would spin on the cores of whichever model is timed next."""


class ReferenceModel:
    """A second model to run on the first one's inputs: another file, a variant, or the run's own model.

    A `with` block loads it and closes it. Otherwise call `load`, and it is closed when the run ends.
    """

    def __init__(
        self, run: Run, path: Path | Model | None = None, engine: Engine | None = None, label: str = ""
    ) -> None:
        """Set up the reference without reading anything yet.

        `path` is a file, or a model such as one that `GraphModel.derive` has made in memory. The default is
        a copy of the run's model, with all its rewrites. `engine` is by default the run's, as that is at the
        time of loading. `label` starts its errors, and is usually a flag with its value.
        """
        if isinstance(path, Model):
            self.model = path
            run.cleanup.callback(path.close)
        else:
            self.model = run.open_model(path or run.model.path)
        run.protect(self.model.path)
        self._run, self._engine, self._label, self._is_copy = run, engine, label, path is None

    def __enter__(self) -> Self:
        try:
            self.load()
        except BaseException:
            self.model.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.model.close()

    def load(self) -> None:
        """Load it, after the run's own model."""
        run, model = self._run, self.model
        self._engine = engine = self._engine or run.engine
        if self._is_copy and model.path != run.model.path:  # --repair has replaced the file since.
            stops = model.stops
            model.move_to(run.model.path)
            model.follow(run.model)
            model.stops = stops
        with self.blamed():
            model.load(replace(engine, config=RESTING | engine.config), run.timeline)
            run.protect_model(model)
            if not model.signature.outputs:
                model.signature = run.model.signature
            for warning in model.warnings:
                run.add_finding(Finding("reference", "warning", warning))
            ours, theirs = run.model.signature, model.signature
            self._inputs = self._pair("input", ours.inputs, theirs.inputs)
            self._inputs |= {port.name: port for port in theirs.defaults}
            if unfed := [port.name for port in theirs.inputs if port not in self._inputs.values()]:
                raise UsageError(
                    f"it has inputs that the model lacks: {text.listing(unfed)}",
                    f"The model's inputs: {text.listing([port.name for port in ours.inputs], 12) or 'none'}",
                )

    def outputs_for(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Run it once on the model's inputs, and return its outputs by the names of the model's."""
        fed = self.feed(inputs)
        with self.blamed():
            outputs = self.model.outputs_for(fed)
        return {name: outputs[port.name] for name, port in self.pair_outputs().items()}

    def describe_engine(self) -> dict[str, Any]:
        """Return what runs it, and with which settings, for the report."""
        return {"flavour": self.model.flavour, **self.model.describe_engine(self._engine or self._run.engine)}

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
            if not self._label:
                raise
            raise type(error)(f"{self._label}: {error.message}", *error.details) from error

    def _note(self, line: str) -> None:
        """Tell the user a line once, however many input sets it is true of."""
        if line not in self._run.notes:
            self._run.note(line)

    def _rounded(self, value: Value, port: Port) -> Value:
        dtype = port.dtype if port.dtype and port.dtype.kind == "float" else None
        if not (dtype and isinstance(value, np.ndarray)) or value.dtype == dtype.numpy:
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
