"""The reference `engine:PATH`: the same model on the onnxruntime of another Python environment."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lar import text
from lar.context.run import Run
from lar.engine import CPU, ENGINE_VERSION, Device, Engine, Source
from lar.engine.foreign.installation import Installation, find_interpreter
from lar.engine.foreign.settings import ForeignEngine
from lar.engine.providers import short_name
from lar.engine.settings import LEVELS, on_cpu
from lar.errors import DeviceError, UsageError
from lar.models.base import EngineModel
from lar.tensors import Value

KERNELS_SHOWN = 4
_NO_ACCELERATORS = ("cpu", "azure")


class OtherEngine:
    """The engine that `PATH` or `PATH@DEVICE` names. Its processes end with the run."""

    def __init__(self, run: Run, spec: str) -> None:
        place, self._device = spec, ""
        if "@" in spec and not os.path.lexists(os.path.expanduser(spec)):
            place, _, device = spec.rpartition("@")
            place, self._device = (place, device) if Path(device).name == device else (spec, "")
        if not place:
            raise UsageError("it names no environment", "Write engine:PATH, with a folder or an interpreter.")
        self._run, self._spec = run, spec
        interpreter = find_interpreter(Path(os.path.expanduser(place)))
        self.installation = Installation(interpreter, verbose=run.console.verbose)
        run.cleanup.callback(self.installation.close)

    @property
    def name(self) -> str:
        """Its package and version, such as `onnxruntime-gpu 1.24.1`."""
        return "{package} {onnxruntime}".format(**self.installation.facts)

    def beside_own(self) -> dict[str, str]:
        """Return the names of lar's engine and of this one, for the report."""
        return {"model": f"onnxruntime {ENGINE_VERSION}", "reference": self.name}

    def engine(self) -> ForeignEngine:
        """Return the run's settings for it. Another device than the run's gets none of that one's options."""
        run = self._run
        if not all(isinstance(part, EngineModel) for part in run.model.parts):
            raise UsageError(f"onnxruntime does not run the {run.model.flavour} flavour")
        engine = ForeignEngine.like(run.engine, self.installation)
        facts, own = self.installation.facts, run.engine.device
        device = self._find_device(engine, self._device or own.name)
        if (device.provider, device.index) != (own.provider, own.index):
            engine.config, engine.provider_options = on_cpu(engine).config, {}
        engine.device = device
        offered = [name for name in map(short_name, facts["providers"]) if name not in _NO_ACCELERATORS]
        if offered and device.is_cpu and not self._device:
            run.note(
                f"{self.name} runs on the CPU. For its {offered[0]}, write engine:{self._spec}@{offered[0]}"
            )
        engine.try_settings()
        return engine

    def _find_device(self, engine: ForeignEngine, spec: str) -> Device:
        word, _, number = spec.partition(":")
        if short_name(word) == CPU.name:
            return CPU
        devices = engine.devices()
        for device in devices:
            if short_name(device.provider) == short_name(word) and (number or "0").isdecimal():
                return Device(device.provider, int(number or 0))
        names = [device.name for device in devices if device.name != "azure"]
        raise DeviceError(
            f"{self.name} has no device {spec} there, only {text.listing(names)}",
            f"Name one after the path, as in engine:PATH@{names[0]}.",
        )


def in_own_process(run: Run) -> Engine:
    """Return the run's own engine in a process of its own, where it meets what the other does."""
    installation = Installation.of_lar(verbose=run.console.verbose)
    run.cleanup.callback(installation.close)
    return ForeignEngine.like(run.engine, installation)


def run_file(engine: Engine, path: Path, inputs: Mapping[str, Value]) -> Sequence[Value]:
    """Run a model's file once, as a script of the user's would."""
    return engine.open(Source(path)).inference()(inputs)


def plain_setup(engine: Engine) -> dict[str, Any]:
    """Return the settings with which such a script gets the engine's results, as plain data."""
    providers = {CPU.provider: {}, engine.device.provider: engine.provider_options}
    return {
        "providers": list(providers.items())[::-1],
        "attributes": {
            "intra_op_num_threads": engine.threads,
            "graph_optimization_level": LEVELS[engine.optimization],
            **engine.attributes,
        },
        "config": engine.config,
        "libraries": [str(library.absolute()) for library in engine.libraries],
    }


def spell_kernels(ours: Sequence[str], theirs: Sequence[str]) -> str:
    """Return the types of the kernels for some nodes, with the other engine's if those are others."""

    def joined(types: Sequence[str]) -> str:
        more = [f"{len(types) - KERNELS_SHOWN:,} more"] if len(types) > KERNELS_SHOWN else []
        return " + ".join([*types[:KERNELS_SHOWN], *more]) or "nothing"

    return joined(ours) if sorted(ours) == sorted(theirs) else f"{joined(ours)} in place of {joined(theirs)}"
