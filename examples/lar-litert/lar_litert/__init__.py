"""The litert flavour: run a .tflite file on LiteRT."""

from pathlib import Path

import lar
from lar_litert.model import LiteRtModel


def lar_open_model(path: Path) -> lar.Model | None:
    return LiteRtModel(path) if path.suffix.lower() == ".tflite" else None
