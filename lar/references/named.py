"""The second model that a flag such as --compare or --versus names: which it is, and how it runs."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lar import text
from lar.context.run import Run
from lar.devices import find_device
from lar.engine import CPU
from lar.engine.settings import on_cpu
from lar.errors import DeviceError, UsageError
from lar.flags import path
from lar.models.base import Model
from lar.models.lite import LiteOnnxModel
from lar.models.mdl import GraphModel
from lar.models.sources import ModuleSource
from lar.references.classes import class_labels
from lar.references.model import ReferenceModel
from lar.references.other_engine import OtherEngine
from lar.references.script import ScriptModel
from lar.tensors import Value

UNOPTIMIZED = ("unoptimized", "unoptimised")
OF_AN_ENGINE = "engine:"
OF_A_FLAVOUR = re.compile(rf"(?!{OF_AN_ENGINE})[a-z]\w+:(?!\d+$)")
"""Such as `torch:model.py:build`, but no numbered device."""
_KINDS = (
    "REF is unoptimized, a device, engine:PATH, a model file, FLAVOUR:FILE, "
    "or torch: or python:FILE.py:FUNCTION."
)


class NamedReference(ReferenceModel):
    """The reference that `--FLAG REF` and `--FLAG_provider_option` describe."""

    def __init__(self, run: Run, flag: str, spec: str | None = None) -> None:
        """A `spec` takes the place of the flag's value. It is never a file, and has no provider options."""
        is_flagged, label = spec is None, spec or f"--{flag} {run.flags[flag]}"
        self.spec = spec = spec or str(run.flags[flag])
        self._options, file = dict(run.flags[f"{flag}_provider_option"]) if is_flagged else {}, path(spec)
        self.is_other_file = file.is_file() or file.suffix.lower() in (".onnx", ".ort") or len(file.parts) > 1
        self.is_other_file |= file.is_dir() and run.model.is_stepped
        self.is_other_file |= bool(OF_A_FLAVOUR.match(spec))
        self.is_other_file &= is_flagged
        self._changes: dict[str, Any] = {}
        self.other_engine: OtherEngine | None = None
        """Set if it is the same model on the onnxruntime of another environment."""
        if spec.startswith(OF_AN_ENGINE):
            self.is_other_file, self._label = False, label
            with self.blamed():
                self.other_engine = OtherEngine(run, spec.removeprefix(OF_AN_ENGINE))
        elif spec.lower() in UNOPTIMIZED:
            self.is_other_file, self._changes = False, {"optimization": "none"}
        elif not self.is_other_file:
            try:
                self._changes = {"device": find_device(spec, run.engine), "provider_options": {}}
            except DeviceError as error:
                hints = text.suggestion(spec.lower(), UNOPTIMIZED[:1]) or error.details
                raise DeviceError(f"--{flag}: {error.message}", *hints, _KINDS) from error
        super().__init__(run, _open_file(run, spec, label) if self.is_other_file else None, label=label)

    @property
    def identity(self) -> str:
        """The reference's name with its provider options, which a resumed run must have too."""
        return " ".join([self.spec, *map("=".join, sorted(self._options.items()))])

    @property
    def is_itself(self) -> bool:
        """Whether it was loaded from the model's own file, with the same settings."""
        return (
            self.model.path.resolve() == self._run.model.path.resolve() and self._engine == self._run.engine
        )

    @property
    def is_function(self) -> bool:
        """Whether it is a Python model that has nothing to show but its outputs."""
        return isinstance(self.model, ScriptModel) and not isinstance(self.model, ModuleSource)

    def align(self, check: str, pairs: Mapping[str, tuple[Value, Value]]) -> dict[str, tuple[Value, Value]]:
        """Return pairs of its outputs and the model's, in one form. What a function leaves out is a gap."""
        run, model, aligned = self._run, self.model, {}
        if not (self.is_function and isinstance(model, ScriptModel)):
            return dict(pairs)
        for name, (theirs, ours) in pairs.items():
            if theirs is None and ours is not None:
                run.warn_of_gap(check, f"{self.spec} gives no value for the output {name}")
            else:
                classes = class_labels(run.graph_model.graph.tensors[name])
                aligned[name] = model.like(name, theirs, ours, classes), ours
        if not aligned:
            raise UsageError(f"{self.spec} gives a value for none of the outputs that are compared")
        for line in model.notes:
            self._note(line)
        return aligned

    def load(self) -> None:
        """Load it, starting from the engine's final settings.

        A device gets only the reference's provider options. Anything else gets them over the model's own.
        """
        with self.blamed():
            engine = self.other_engine.engine() if self.other_engine else self._run.engine
        engine = replace(on_cpu(engine) if self._changes.get("device") == CPU else engine, **self._changes)
        self._engine = replace(engine, provider_options=engine.provider_options | self._options)
        super().load()


def _open_file(run: Run, spec: str, label: str) -> Model:
    """Open a reference's file. Of `FLAVOUR:FILE`, the file has to open as that flavour.

    A plugin may instead take the whole spec for itself, as that for `torch:` does.
    """
    whole = run.open_model(path(spec))
    if not OF_A_FLAVOUR.match(spec) or path(spec).exists() or whole.path != path(spec):
        return whole
    flavour, _, file = spec.partition(":")
    model = run.open_model(path(file))
    if flavour == "lite" and isinstance(model, GraphModel):
        model = LiteOnnxModel(model.path)
    if model.flavour == flavour:
        return model
    # A plugin that goes by the file's ending takes the whole spec too, whichever flavour that names.
    is_by_ending = whole.flavour == model.flavour and path(file).exists()
    if whole.flavour not in ("mdl", "lite") and not is_by_ending:
        return whole
    raise UsageError(
        f"{label}: no plugin opens {file or 'a file without a name'} as {flavour}",
        "--list_plugins shows those that are installed, and --plugin loads another.",
        _KINDS,
    )
