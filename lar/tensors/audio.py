"""Recordings as tensors, laid out as the model's shape asks."""

import os
import struct
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lar import extras, text
from lar.errors import UsageError
from lar.preprocessing.settings import Preprocessing
from lar.preprocessing.sound import SoundRecipe, sound_recipe
from lar.tensors.convert import Note, lay_out, names_channels
from lar.tensors.types import Array, Dim, Port

MAX_SAMPLES = 2**28
UNKNOWN_LENGTH = 0x7FFF0000
"""A program that writes a WAV file to a pipe puts a length of at least this in its header."""


class Recording(NamedTuple):
    samples: Array
    """The samples, from -1 to 1, with a column for each channel. The end may be left out."""
    rate: int
    seconds: float


def read_audio(path: Path, port: Port, preprocessing: Preprocessing, note: Note, gap: Note) -> Array:
    """Return a recording in the port's layout: from -1 to 1 for floats, and at full scale for int16."""
    layout = _layout(port, preprocessing.first_axes.get(port.name))
    recipe = sound_recipe(preprocessing.config("audio"), preprocessing.flags, layout is not None)
    preprocessing.used_flags |= {"sample_rate", "preprocessor"}
    if recipe != SoundRecipe():
        preprocessing.recipes[port.name] = repr(replace(recipe, origin=""))
    if recipe.log_mel:
        layout = "NFT"
    elif port.shape is None:
        layout = layout or "NT"
    if not (layout and port.dtype and (port.dtype.kind == "float" or port.dtype.name == "int16")):
        raise UsageError(
            f"{port.name} takes {port}, which is not the waveform that {path} holds",
            "For Whisper's features, put a preprocessor_config.json beside the model, or use --preprocessor.",
        )
    sizes = port.shape if port.shape and len(port.shape) == len(layout) else (None,) * len(layout)
    dims = {axis: dim for axis, dim in zip(layout, sizes, strict=True) if isinstance(dim, int)}
    length = recipe.log_mel.samples if recipe.log_mel else dims.get("T")

    steps: list[str] = []
    is_whole = recipe.log_mel is not None and preprocessing.keeps_whole()
    samples, is_cut = _waveform(path, recipe, dims.get("C", 1), length, steps, may_cut=not is_whole)
    if is_cut:
        gap(f"{port.name} takes {length:,} samples, so the rest of a longer recording is left out")
    if recipe.log_mel:
        values, axes = recipe.log_mel.features(samples[:, 0])[np.newaxis], "NFT"
    else:
        values, axes = samples[np.newaxis], "NTC"
    if port.dtype.name == "int16":
        if recipe.standardises or recipe.log_mel:
            raise UsageError(f"{port.name} takes {port}, which cannot hold what {recipe.origin} asks for")
        values = np.rint(values * 2**15)
        if values.min() < -(2**15) or values.max() >= 2**15:
            steps.append("clipped to the range of int16")
        values = values.clip(-(2**15), 2**15 - 1).astype(np.int16)
    values = lay_out(values, axes, layout, dims.get("N", 1), steps)
    kind = "Whisper's log-mel features" if recipe.log_mel else "a waveform"
    if recipe.origin:
        kind += f" by {recipe.origin}"
    note(f"{port.name}: {path} as {kind}, {', '.join(steps)}")
    return values


def read_recording(path: Path, rate: int | None = None, length: int | None = None) -> Recording:
    """Return a recording, or enough of it to make `length` samples at `rate`."""
    extras.require("soundfile", "reading audio")
    import soundfile

    try:
        with path.open("rb") as content, soundfile.SoundFile(content) as file:
            _check_whole(path)
            own_rate, frames = file.samplerate, file.frames
            seconds, stretch = frames / own_rate, (rate or own_rate) / own_rate
            if length is not None:  # With a second more, for the resampler to look ahead.
                frames = min(frames, int(length / stretch) + own_rate)
            if frames * file.channels * max(stretch, 1) > MAX_SAMPLES:
                raise UsageError(f"{path} is over the limit of {MAX_SAMPLES:,} samples", "Cut it into parts.")
            samples = file.read(frames, "float32", always_2d=True)
    except soundfile.SoundFileError as error:
        raise UsageError(
            f"cannot read the recording {path}: {getattr(error, 'error_string', error)}"
        ) from error
    if len(samples) < frames:
        raise UsageError(f"{path} is cut short: it has {len(samples):,} of {frames:,} samples")
    if not frames:
        raise UsageError(f"{path} holds no samples")
    return Recording(samples, own_rate, seconds)


def _check_whole(path: Path) -> None:
    """Refuse a WAV file with less sound than its header promises, as soundfile reads what there is."""
    with path.open("rb") as file:
        order = {b"RIFF": "<", b"RIFX": ">"}.get(file.read(12)[:4])
        while order and len(header := file.read(8)) == 8:
            kind, promised = struct.unpack(f"{order}4sI", header)
            if kind == b"data":
                if (held := path.stat().st_size - file.tell()) < promised < UNKNOWN_LENGTH:
                    raise UsageError(f"{path} is cut short: it has {held:,} of {promised:,} bytes of sound")
                return
            file.seek(promised + promised % 2, os.SEEK_CUR)


def _waveform(
    path: Path, recipe: SoundRecipe, channels: int, length: int | None, steps: list[str], *, may_cut: bool
) -> tuple[Array, bool]:
    """Return the samples that the recipe makes of a recording, and whether its end is cut off."""
    samples, own_rate, seconds = read_recording(path, recipe.rate, length if may_cut else None)
    rate, own_channels = recipe.rate or own_rate, samples.shape[1]
    if own_channels != channels:
        if own_channels > 1 and channels > 1:
            raise UsageError(f"{path} has {own_channels} channels, and the model takes {channels}")
        steps.append(
            f"mixed down from {own_channels} channels" if channels == 1 else "copied to both channels"
        )
        samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
    if rate != own_rate:
        extras.require("soxr", "resampling audio")
        import soxr

        steps.append(f"resampled from {own_rate:,} Hz to {rate:,} Hz")
        # The length is rounded up, as by librosa, which transformers loads recordings with.
        wanted, samples = -(-len(samples) * rate // own_rate), soxr.resample(samples, own_rate, rate)
        samples = np.pad(samples[:wanted], ((0, max(0, wanted - len(samples))), (0, 0)))
    else:
        steps.append(f"at {rate:,} Hz" if recipe.rate else f"at its own {rate:,} Hz (see --sample_rate)")
    if length is not None and not may_cut:
        length = max(length, len(samples))
    is_cut = length is not None and length < len(samples)
    if length is not None and length != len(samples):
        span = f"from {text.number(seconds)} s to {text.number(length / rate)} s"
        steps.append(f"{'cut' if is_cut else 'padded'} {span}")
    samples = samples[:length]
    if recipe.standardises:
        steps.append("scaled to a mean of 0 and a variance of 1")
        samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
    missing = (length or len(samples)) - len(samples)
    return np.pad(samples, ((0, missing), (0, 0)), constant_values=recipe.padding), is_cut


def _layout(port: Port, first_axis: Dim) -> str | None:
    """Return the axes of a waveform, of which T is time and C the channels, or None if it is not one."""
    match port.shape:
        case (_,):
            return "T"
        case (first, 1 | 2) if first not in (1, 2):
            return "TC"
        case (2, _) if _is_channels(first_axis):  # A flag may have made a batch of two.
            return "CT"
        case (_, _):
            return "NT"
        case (_, second, _) if _is_channels(second):
            return "NCT"
        case (_, _, last) if _is_channels(last):
            return "NTC"
    return None


def _is_channels(dim: Dim) -> bool:
    return dim in (1, 2) or names_channels(dim)
