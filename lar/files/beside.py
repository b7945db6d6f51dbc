"""The files that an exporter leaves beside a model, such as config.json and tokenizer.json."""

import json
from pathlib import Path
from typing import Any

from lar.errors import UsageError

SETTINGS_FILES = (
    *("config.json", "generation_config.json", "genai_config.json", "sentence_bert_config.json"),
    *("preprocessor_config.json", "processor_config.json", "audio_processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "chat_template.json", "normalizer.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "target_vocab.json", "source.spm", "target.spm"),
    *("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "tiktoken.model", "qwen.tiktoken"),
)
"""The files that lar, transformers or onnxruntime-genai load along with a model."""


def find_beside(model: Path, name: str) -> Path | None:
    """Return the file of this name in the model's folder, if there is one. `model` may be that folder.

    Repositories for transformers.js keep their models in a folder named onnx, and these files above it.
    """
    folder = model if model.is_dir() else model.parent
    folders = [folder, folder.absolute().parent] if folder.absolute().name == "onnx" else [folder]
    return next((path for each in folders if (path := each / name).is_file()), None)


def settings_beside(model: Path) -> list[Path]:
    """Return the configurations and the tokenizer's files that belong to a model."""
    return [path for name in SETTINGS_FILES if (path := find_beside(model, name))]


def read_config(model: Path, name: str) -> dict[str, Any]:
    """Return the JSON object in the file of this name beside the model, or an empty one without a file."""
    if (path := find_beside(model, name)) is None:
        return {}
    try:
        # Python's json, as transformers writes Infinity and NaN, which orjson refuses.
        config = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    if not isinstance(config, dict):
        raise UsageError(f"cannot read {path}: it does not hold a JSON object")
    return config


def section_of(config: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Return a nested object of a configuration, or an empty one."""
    for key in keys:
        config = inner if isinstance(inner := config.get(key), dict) else {}
    return config
