"""The settings of transformers' processors, or the like section of timm's config.json."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeGuard

from lar.errors import UsageError
from lar.files.beside import find_beside, read_config, section_of

FILE_NAME = "preprocessor_config.json"
PROCESSOR = "processor_config.json"
GENAI_AUDIO = "audio_processor_config.json"
TIMM = "timm"
WAY_OUT = "With --preprocessor none, lar goes by its flags alone. Or give the finished tensor as .npy."

Medium = Literal["image", "audio"]
_SECTIONS = {"image": ("image_processor",), "audio": ("feature_extractor", "audio_processor")}
"""Where transformers 5 keeps each medium's settings in `PROCESSOR`."""


@dataclass(frozen=True)
class Config:
    path: Path
    family: str
    """The processor's class without its ending and in lower case, such as `vit`. It may be empty."""
    values: dict[str, Any]

    def refusal(self, reason: str) -> UsageError:
        return UsageError(f"{self.path} {reason}", WAY_OUT)

    def bad(self, key: str) -> UsageError:
        if key not in self.values:
            return self.refusal(f"has no {key}, which lar needs")
        return self.refusal(f"has {key} = {json.dumps(self.values[key])[:60]}, which lar cannot follow")

    def switch(self, key: str, default: bool) -> bool:
        if not isinstance(value := self.values.get(key, default), int):
            raise self.bad(key)
        return bool(value)

    def size(self, key: str, default: int | None = None, most: int = 10**6) -> int:
        if not is_whole(value := self.values.get(key, default), 1, most):
            raise self.bad(key)
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        if not is_number(value := self.values.get(key, default)):
            raise self.bad(key)
        return float(value)

    def numbers(self, key: str, default: tuple[float, ...] = ()) -> tuple[float, ...]:
        value = self.values.get(key, default)
        values = value if isinstance(value, list | tuple) else [value]
        if not (values and all(map(is_number, values))):
            raise self.bad(key)
        return tuple(map(float, values))


def is_number(value: Any) -> TypeGuard[float]:
    return type(value) in (int, float) and abs(value) < 1e300


def is_whole(value: Any, least: int, most: int) -> TypeGuard[float]:
    return is_number(value) and least <= value <= most and value == int(value)


def find_config(model: Path | None, given: Path | None, medium: Medium, version: int) -> Config | None:
    """Return the settings for pictures or sound, if any file has them. `version` is `INPUTS_VERSION`."""
    if given and not given.is_dir():
        if not given.is_file():
            raise UsageError(f"--preprocessor: no such file: {given}")
        return _read(given, medium)
    if not (place := given or model):
        return None
    if version > 1 and _section(read_config(place, PROCESSOR), medium):
        path = find_beside(place, PROCESSOR)
    elif not (path := find_beside(place, FILE_NAME)):
        is_timm = (path := find_beside(place, "config.json")) and b'"pretrained_cfg"' in path.read_bytes()
        path = path if is_timm else find_beside(place, GENAI_AUDIO)
    if given and not path:
        raise UsageError(f"--preprocessor: {given} has no {FILE_NAME}, and no config.json of timm")
    return _read(path, medium) if path else None


def _section(content: dict[str, Any], medium: Medium) -> dict[str, Any]:
    return next(filter(None, (section_of(content, key) for key in _SECTIONS[medium])), {})


def _read(path: Path, medium: Medium) -> Config:
    content = read_config(path, path.name)
    if path.name == GENAI_AUDIO:
        return _read_genai_audio(path, content)
    content = _section(content, medium) or content
    is_timm = isinstance(content.get("pretrained_cfg"), dict)
    values = {k: v for k, v in (content["pretrained_cfg"] if is_timm else content).items() if v is not None}
    if is_timm:
        return Config(path, TIMM, values)
    # Older files leave the class to the model's own configuration.
    kind = values.get("image_processor_type") or values.get("feature_extractor_type")
    family = str(kind or read_config(path, "config.json").get("model_type", "")).lower().replace("_", "")
    return Config(path, re.sub(r"(imageprocessor|featureextractor)?(fast|pil)?$", "", family), values)


def _read_genai_audio(path: Path, content: dict[str, Any]) -> Config:
    """Read the audio settings of onnxruntime-genai.

    onnxruntime-genai lists operations, of which lar knows those that make Whisper's features.
    """
    listed = section_of(content, "feature_extraction").get("sequence")
    listed = listed if isinstance(listed, list) else []
    steps = [section_of(step, "operation") for step in listed if isinstance(step, dict)]
    values = section_of(steps[-1], "attrs") if steps else {}
    renamed = {"chunk_length": values.get("chunk_size"), "feature_size": values.get("n_mel")}
    config = Config(path, "whisper", values | renamed)
    if [step.get("type") for step in steps] != ["AudioDecoder", "STFTNorm", "LogMelSpectrum"]:
        raise config.refusal("asks for other features than Whisper's, and lar makes only those")
    return config
