"""The devices that the installed engine and its plugin providers offer."""

from __future__ import annotations

import ctypes
import importlib
import io
import pkgutil
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime as ort

from lar.engine.providers import short_name

_PLUGIN_PACKAGES = ("onnxruntime_ep_", "onnxruntime_qnn")
# It calls a web service for a few custom operators, and computes nothing.
_NO_DEVICES = ("AzureExecutionProvider",)
_BUILT_IN = frozenset(ort.get_available_providers())
IS_CPU_BUILD = _BUILT_IN.issubset({"CPUExecutionProvider", *_NO_DEVICES})
_NVIDIA = ("CUDAExecutionProvider", "TensorrtExecutionProvider")


@dataclass(frozen=True)
class Device:
    """A provider of the engine, and one piece of hardware that it runs on."""

    provider: str
    index: int = 0
    """Among the provider's devices."""
    kind: str = ""
    """CPU, GPU or NPU, where the engine tells."""
    hardware: str = ""
    handle: Any = field(default=None, compare=False, repr=False)
    """The engine's own object, for a plugin provider's device."""

    @property
    def name(self) -> str:
        """The device's name, as `--device` takes it."""
        return short_name(self.provider) + (f":{self.index}" if self.index else "")

    @property
    def is_cpu(self) -> bool:
        """Whether it is the engine's default provider, which all others fall back to."""
        return self.provider == CPU.provider

    def missing_library(self) -> str | None:
        """Return what the system's loader says of a built-in provider. The engine only logs that."""
        folder = Path(ort.__file__).with_name("capi")
        try:
            for library in folder.glob(f"*onnxruntime_providers_{short_name(self.provider)}.*"):
                ctypes.CDLL(str(library))
        except OSError as error:
            return str(error)
        return None

    def attach(self, session_options: Any, options: Mapping[str, str]) -> list[Any] | None:
        """Put the device into a session's options, or else return the providers to give the session."""
        if self.handle:
            session_options.add_provider_for_devices([self.handle], {**_defaults(self, options), **options})
            return None
        if self.is_cpu:
            return [(self.provider, dict(options))]
        place = {"device_id": str(self.index)} if self.index else {}
        providers = [(self.provider, {**place, **options})]
        if self.provider in _NVIDIA:
            _load_nvidia_libraries(with_tensorrt=self.provider != _NVIDIA[0])
            # TensorRT leaves what it cannot compile to CUDA.
            providers += [(other, place) for other in _NVIDIA[:1] if other != self.provider]
        return [*providers, CPU.provider]


CPU = Device("CPUExecutionProvider", kind="CPU")


class Inventory(NamedTuple):
    devices: list[Device]
    """Accelerators, then the CPU, then what only emulates an accelerator on it."""
    idle: dict[str, str]
    """The reason why each installed plugin provider or package offers no device, if it offers none."""
    known: list[str]
    """The providers that some build of the engine has."""


@cache
def take_inventory() -> Inventory:
    """Register the installed plugin providers, which lasts as long as the process."""
    plugins, idle = _register_plugins()
    offered: dict[str, list[Any]] = {}
    for handle in ort.get_ep_devices():
        offered.setdefault(handle.ep_name, []).append(handle)
    devices = []
    for provider in dict.fromkeys([*ort.get_available_providers(), *offered]):
        if provider not in (*offered, *plugins, *_NO_DEVICES):
            devices.append(Device(provider))
        for index, handle in enumerate(offered.get(provider, ())):
            chip = handle.device
            hardware = " ".join(filter(None, (chip.vendor, chip.metadata.get("Description"))))
            is_plugin = provider not in _BUILT_IN
            devices.append(Device(provider, index, chip.type.name, hardware, handle if is_plugin else None))
    idle |= {short_name(name): "it is installed, but finds no hardware" for name in plugins - offered.keys()}
    devices.sort(key=lambda device: (device.kind == "CPU", not device.is_cpu))
    return Inventory(devices, idle, ort.get_all_providers())


def _register_plugins() -> tuple[set[str], dict[str, str]]:
    providers, failures = set(), {}
    packages = sorted({m.name for m in pkgutil.iter_modules() if m.name.startswith(_PLUGIN_PACKAGES)})
    for package in packages:
        try:
            module = importlib.import_module(package)
            if module.get_ep_name() not in ort.get_available_providers():
                # QNN's provider takes the name under which its library is registered.
                ort.register_execution_provider_library(module.get_ep_name(), module.get_library_path())
            providers.add(module.get_ep_name())
        except Exception as error:
            name = package.removeprefix("onnxruntime_").removeprefix("ep_").replace("_", "")
            failures[name] = f"{package} fails to load: {error}"
    return providers, failures


def _defaults(device: Device, given: Mapping[str, str]) -> dict[str, str]:
    """Return the options that a device needs. QNN has no backend for a PC's CPU, but its NPU's runs there."""
    has_backend = "backend_path" in given or "backend_type" in given
    if has_backend or (short_name(device.provider), device.kind) != ("qnn", "CPU"):
        return {}
    qnn = importlib.import_module("onnxruntime_qnn")
    return {} if Path(qnn.get_qnn_cpu_path()).exists() else {"backend_path": qnn.get_qnn_htp_path()}


@cache
def _load_nvidia_libraries(*, with_tensorrt: bool) -> None:
    """Load NVIDIA's libraries that pip installed, as they are on no search path.

    The session reports whichever are missing.
    """
    if hasattr(ort, "preload_dlls"):  # The engine of another environment may be older.
        with redirect_stdout(io.StringIO()):
            ort.preload_dlls()
    if with_tensorrt:
        with suppress(ImportError):
            importlib.import_module("tensorrt_libs")  # Importing NVIDIA's package loads its libraries.
