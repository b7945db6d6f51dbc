"""The other side of a comparison: which model it is, and how it runs."""

from dataclasses import replace

from lar import Counterpart, DeviceError, Run, text
from lar.devices import find_device
from lar.flags import path

UNOPTIMIZED = ("unoptimized", "unoptimised")


class Reference(Counterpart):
    def __init__(self, spec: str, run: Run) -> None:
        self.spec, file, engine = spec, path(spec), run.engine
        self.is_other_file = file.is_file() or file.suffix.lower() in (".onnx", ".ort") or len(file.parts) > 1
        if spec.lower() in UNOPTIMIZED:
            self.is_other_file, engine = False, replace(engine, optimization="none")
        elif not self.is_other_file:
            try:
                engine = replace(engine, device=find_device(spec, engine), provider_options={})
            except DeviceError as error:
                hints = text.suggestion(spec.lower(), UNOPTIMIZED[:1]) or error.details
                kinds = "REF is unoptimized, a device or a model file."
                raise DeviceError(f"--compare: {error.message}", *hints, kinds) from error
        super().__init__(run, file if self.is_other_file else run.model.path, engine, f"--compare {spec}")
        self.is_itself = self.model.path.resolve() == run.model.path.resolve() and engine == run.engine

    def load(self) -> None:
        super().load()
        self.outputs = self.pair_outputs()
