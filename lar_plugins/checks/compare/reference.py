"""The other side of a comparison: which model it is, and how it runs."""

import re
from dataclasses import replace
from typing import Any

from lar import DeviceError, ReferenceModel, Run, text
from lar.backends.stepped import SteppedModel
from lar.devices import find_device
from lar.flags import path

UNOPTIMIZED = ("unoptimized", "unoptimised")
OF_A_FLAVOUR = re.compile(r"[a-z]\w+:(?!\d+$)")
"""Such as `torch:model.py:build`, but no numbered device."""


class Reference(ReferenceModel):
    def __init__(self, spec: str, run: Run) -> None:
        self.spec, file = spec, path(spec)
        self.is_other_file = file.is_file() or file.suffix.lower() in (".onnx", ".ort") or len(file.parts) > 1
        self.is_other_file |= file.is_dir() and isinstance(run.model, SteppedModel)
        self.is_other_file |= bool(OF_A_FLAVOUR.match(spec))
        self._changes: dict[str, Any] = {}
        if spec.lower() in UNOPTIMIZED:
            self.is_other_file, self._changes = False, {"optimization": "none"}
        elif not self.is_other_file:
            try:
                self._changes = {"device": find_device(spec, run.engine), "provider_options": {}}
            except DeviceError as error:
                hints = text.suggestion(spec.lower(), UNOPTIMIZED[:1]) or error.details
                kinds = "REF is unoptimized, a device, a model file or torch:FILE.py:FUNCTION."
                raise DeviceError(f"--compare: {error.message}", *hints, kinds) from error
        super().__init__(run, file if self.is_other_file else run.model.path, run.engine, f"--compare {spec}")

    def load(self) -> None:
        """It starts from the engine's final settings, which any plugin may change until the model is read."""
        run = self._run
        self._engine = replace(run.engine, **self._changes)
        self.is_itself = self.model.path.resolve() == run.model.path.resolve() and self._engine == run.engine
        # Or its idle threads would spin on the cores of the next timed iteration.
        self._engine = replace(self._engine, config={**run.engine.config, "session.force_spinning_stop": "1"})
        super().load()
