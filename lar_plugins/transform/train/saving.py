"""--save_model: the user's model with the trained weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lar import Finding, Run, UsageError, text
from lar.tensors import Array
from lar_plugins.transform.train.settings import Settings
from lar_plugins.transform.train.step import TrainingStep


class ModelFile:
    def __init__(self, run: Run) -> None:
        """Find whatever would keep the file from being written now, before the training."""
        self.path: Path = run.flags["save_model"]
        if self.path.suffix.lower() != ".onnx":
            raise UsageError(
                f"--save_model writes .onnx, not {self.path.suffix}", "--model_dump converts that."
            )
        target = self.path.resolve()
        self._data = target.with_name(f"{target.name}.data") if run.model.data_files() else None
        if self._data:
            run.claim("save_model", self._data)
        self._rewritten = run.graph_model.derive() if run.model.applied_passes else None
        """The model that is trained, if that is not the one in the file."""

    def write(self, run: Run, weights: Mapping[str, Array]) -> dict[str, Any]:
        saved = self._rewritten.applied_passes if self._rewritten else ()
        if late := [applied.name for applied in run.model.applied_passes[len(saved) :]]:
            message = f"the saved model lacks what {text.listing(late)} did to the training step"
            advice = "A rewrite in lar_rewrite is trained, and saved with the model."
            run.add_finding(Finding("train", "warning", message, details=[advice]))
        if self._rewritten:
            self._rewritten.save(self.path, self._data, weights)
        else:
            run.graph_model.save_with(weights, self.path, self._data)
        files = list(filter(None, (self.path, self._data)))
        size = sum(file.stat().st_size for file in files)
        return {"path": self.path, "files": [file.name for file in files], "bytes": size}


def final_weights(run: Run, step: TrainingStep, settings: Settings, pending: int) -> dict[str, Array]:
    """Return the weights, with the gradients of a last group of `pending` iterations applied.

    The carried state keeps them apart, so that a resumed run completes the group as an unbroken one does.
    """
    values = {name: np.asarray(value) for name, value in run.inputs.carried_values.items()}
    weights, given = {name: values[name] for name in step.weights}, run.inputs.sets[0]
    if pending:
        for name, weight in weights.items():
            rate = np.asarray(settings.rate(pending), weight.dtype)
            with np.errstate(all="ignore"):
                weights[name] = np.asarray(weight - values[step.update.sums[name]] * rate)
    # What was trained fits the frozen weights as they were given.
    return {name: np.asarray(given[name]) for name in step.frozen if name in given} | weights
