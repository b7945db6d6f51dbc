"""The one package that talks to onnxruntime."""

import os

# Official builds send telemetry unless this is set before they initialise.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from lar.engine.devices import CPU, Device
from lar.engine.session import Inference, Part, Session
from lar.engine.settings import ENGINE_VERSION, Engine, Source, read_ort_model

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
