"""Which files of an export make up one model. Signatures give their roles, and names their precision."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lar import text
from lar.errors import ModelError, UsageError
from lar.files.beside import find_beside, read_config, section_of
from lar.generation.roles import Role, find_roles
from lar.inputs import names
from lar.onnxfile.diagnosis import is_ort_file, open_onnx
from lar.onnxfile.facts import Signature
from lar.onnxfile.outline import read_signature

# What is left of a file's name without these is its variant, such as `q4` or `fp16`.
_ROLE_WORDS = re.compile(r"encoder?|decoder?|model|merged|with|past|prefill|init|first|step")


class ExportFiles(NamedTuple):
    decoder: Path
    """The file that makes each token after the first, and the first too unless there is a `starter`."""
    starter: Path | None = None
    """The decoder without a cache, which takes the prompt."""
    encoder: Path | None = None
    notes: Sequence[str] = ()


class _File(NamedTuple):
    path: Path
    signature: Signature

    @property
    def variant(self) -> set[str]:
        words = re.split(r"[\W_]+", self.path.stem.lower())
        return {word for word in words if not _ROLE_WORDS.fullmatch(word)}

    @property
    def is_decoder(self) -> bool:
        has_logits = any(names.is_logits(port.name) for port in self.signature.outputs)
        return Role.TOKENS in find_roles(self.signature.inputs) and (has_logits or self.takes_cache)

    @property
    def takes_cache(self) -> bool:
        return any(len(port.shape or ()) > 2 and names.is_cache(port.name) for port in self.signature.inputs)

    @property
    def gives_cache(self) -> bool:
        return any(names.is_cache(port.name) for port in self.signature.outputs)

    @property
    def is_merged(self) -> bool:
        return Role.SWITCH in find_roles(self.signature.inputs)

    @property
    def needs_encoder(self) -> bool:
        return any(
            names.is_of_encoder(port.name) and not names.is_mask(port.name) for port in self.signature.inputs
        )


def is_language_model(path: Path) -> bool:
    """Whether a file or a folder plainly holds a decoder. A masked model such as BERT has logits too."""
    with suppress(ModelError, UsageError):
        decoders = [
            file for file in (_read_folder(path) if path.is_dir() else [_read(path)]) if file.is_decoder
        ]
        is_configured = any(find_beside(path, f"{name}_config.json") for name in ("generation", "genai"))
        return any(file.takes_cache or is_configured for file in decoders)
    return False


def is_decoder(path: Path) -> bool:
    """Whether a file takes token ids, and gives logits or takes a cache."""
    with suppress(ModelError, UsageError):
        return _read(path).is_decoder
    return False


def needs_source(path: Path) -> bool:
    """Whether a language model is an encoder-decoder."""
    return _read(find_files(path).decoder).needs_encoder


def find_files(path: Path) -> ExportFiles:
    """Return the files of the model that `path` means. It is the export's folder, or one of its files."""
    if is_ort_file(path):
        raise UsageError(f"generation needs an ONNX graph, but {path} is an .ort file")
    notes: list[str] = []
    given = _choose_decoder(path, _read_folder(path), notes) if path.is_dir() else _read(path)
    if given.is_decoder and not given.needs_encoder and given.path.stem.lower().startswith("model"):
        return ExportFiles(given.path, notes=notes)  # It is whole, and its folder may hold any other models.

    siblings = list(_read_all(file for file in given.path.parent.glob("*.onnx") if file != given.path))
    alike = [file for file in siblings if file.is_decoder and file.variant == given.variant]
    encoder, starter, decoder = None, None, given
    if not given.is_decoder and "encoder" in given.path.stem.lower() and alike:
        encoder, decoder = given, min(alike, key=_preference)
    if decoder.takes_cache and not decoder.is_merged:
        starter = next((file for file in alike if file.gives_cache and not file.takes_cache), None)
    elif decoder.gives_cache and not decoder.takes_cache:
        steppers = (file for file in alike if file.takes_cache and not file.is_merged)
        starter, decoder = (decoder, stepper) if (stepper := next(steppers, None)) else (None, decoder)
    if decoder.needs_encoder and not encoder:
        encoder = _choose_encoder(decoder, siblings, notes)
    return ExportFiles(decoder.path, starter and starter.path, encoder and encoder.path, notes)


def _choose_decoder(folder: Path, files: Sequence[_File], notes: list[str]) -> _File:
    decoders = sorted((file for file in files if file.is_decoder), key=_preference)
    if not decoders and len(files) == 1:  # Its names may be unusual, and its graph will tell.
        return files[0]
    if not decoders:
        found = [f"It has {text.listing([file.path.name for file in files])}."] if files else []
        raise UsageError(f"{folder} holds no decoder: an .onnx file from token ids to logits", *found)
    named = section_of(read_config(folder, "genai_config.json"), "model", "decoder").get("filename")
    chosen = next((file for file in decoders if file.path.name == named), decoders[0])
    if others := [file.path.name for file in decoders if file.variant != chosen.variant]:
        notes.append(f"taking {chosen.path}; to run {text.listing(others, 3)} instead, name that file")
    return chosen


def _choose_encoder(decoder: _File, siblings: Sequence[_File], notes: list[str]) -> _File:
    others = [file for file in siblings if not file.is_decoder]
    encoders = [file for file in others if "encoder" in file.path.stem.lower()] or others
    if len(alike := [file for file in encoders if file.variant == decoder.variant]) == 1:
        return alike[0]
    if len(plain := [file for file in encoders if not file.variant] or encoders) == 1:
        notes.append(f"taking {plain[0].path} for the encoder")
        return plain[0]
    if not encoders:
        raise UsageError(f"{decoder.path} takes an encoder's output, but there is no encoder beside it")
    raise UsageError(
        f"cannot tell which is the encoder of {decoder.path}",
        f"It may be {text.listing([file.path.name for file in encoders])}.",
        "Put the files of one model into a folder of their own.",
    )


def _preference(file: _File) -> tuple[int, bool, bool, str]:
    """Return a key that sorts the plain precision first, and then the file that does the most by itself."""
    return len(file.variant), not file.is_merged, not file.takes_cache, file.path.name


def _read_folder(folder: Path) -> list[_File]:
    """Read a folder's models, or those in its folder `onnx`, where transformers.js keeps them."""
    paths = sorted(folder.glob("*.onnx")) or sorted(folder.glob("onnx/*.onnx"))
    return list(_read_all(paths)) or [_read(path) for path in paths]


def _read_all(paths: Iterable[Path]) -> Iterable[_File]:
    """Yield the files that can be read. A download may have left the unwanted variants as pointers."""
    for path in sorted(paths):
        with suppress(ModelError):
            yield _read(path)


def _read(path: Path) -> _File:
    with open_onnx(path) as model:
        return _File(path, read_signature(model))
