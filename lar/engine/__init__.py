"""The one package that talks to onnxruntime."""

from importlib.util import find_spec

from lar.engine import advice

# Uninstalling one of two builds leaves a folder with no origin, which imports as an empty package.
if not getattr(find_spec("onnxruntime"), "origin", None):
    raise ModuleNotFoundError(advice.when_no_engine(), name="onnxruntime")

from lar.engine.devices import CPU, Device
from lar.engine.session import Inference, Part, Session
from lar.engine.settings import Engine, Source, read_ort_model
from lar.engine.versions import ENGINE_VERSION

__all__ = [
    "CPU",
    "ENGINE_VERSION",
    "Device",
    "Engine",
    "Inference",
    "Part",
    "Session",
    "Source",
    "read_ort_model",
]
