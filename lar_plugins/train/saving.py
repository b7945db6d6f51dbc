"""--save_model: the user's model with the trained weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lar import Run, UsageError
from lar.tensors import Array
from lar_plugins.train.settings import Settings
from lar_plugins.train.step import Step


class ModelFile:
    def __init__(self, run: Run) -> None:
        """Whatever would keep it from being written shows now, before the training."""
        self.path: Path = run.flags["save_model"]
        if self.path.suffix.lower() != ".onnx":
            raise UsageError(
                f"--save_model writes .onnx, not {self.path.suffix}", "--model_dump converts that."
            )
        target = self.path.resolve()
        self._data = target.with_name(f"{target.name}.data") if run.model.data_files() else None
        if self._data:
            run.claim("save_model", self._data)

    def write(self, run: Run, weights: Mapping[str, Array]) -> dict[str, Any]:
        run.graph_model.save_with(weights, self.path, self._data)
        files = list(filter(None, (self.path, self._data)))
        size = sum(file.stat().st_size for file in files)
        return {"path": self.path, "files": [file.name for file in files], "bytes": size}


def final_weights(run: Run, step: Step, settings: Settings, pending: int) -> dict[str, Array]:
    """With the gradients of a last group of `pending` iterations applied.

    The carried state keeps them apart, so that a resumed run completes the group as an unbroken one does.
    """
    values = {name: np.asarray(value) for name, value in run.carried_values.items()}
    weights, given = {name: values[name] for name in step.weights}, run.input_sets[0]
    if pending:
        for name, weight in weights.items():
            rate = np.asarray(settings.rate(pending), weight.dtype)
            with np.errstate(all="ignore"):
                weights[name] = np.asarray(weight - values[step.update.sums[name]] * rate)
    # What was trained fits the frozen weights as they were given.
    return {name: np.asarray(given[name]) for name in step.frozen if name in given} | weights
