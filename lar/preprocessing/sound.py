"""The steps from a recording to a model's input: a waveform, or Whisper's log-mel features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lar.errors import UsageError
from lar.preprocessing.config import Config

MAX_RATE = 768_000
_OWN_PADDING = {"dac", "dia", "kyutaispeechtotext"}
"""These classes pad a waveform by rules of their own."""


@dataclass(frozen=True)
class LogMel:
    """Whisper's features."""

    rate: int
    bands: int
    window: int
    hop: int
    samples: int
    """The length of what the model hears at once."""

    def features(self, waveform: NDArray[Any]) -> NDArray[np.float32]:
        """Return a row for each band and a column for each hop."""
        padded = np.pad(waveform, self.window // 2, mode="reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, self.window)[:: self.hop][:-1]
        taper, count = np.hanning(self.window + 1)[:-1], self.samples // self.hop
        blocks = (frames[start : start + count] * taper for start in range(0, len(frames), count))
        energies = np.hstack([self._filters @ (np.abs(np.fft.rfft(block)) ** 2).T for block in blocks])
        levels = np.log10(np.maximum(energies, 1e-10))
        features: NDArray[np.float32] = ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)
        return features

    @cached_property
    def _filters(self) -> NDArray[np.float64]:
        """Triangles of equal area up to 8 kHz. Slaney's scale is linear up to 1 kHz, which is 15 mels."""
        mels_per_octave = 27 / np.log2(6.4)
        mels = np.linspace(0, 15 + 3 * mels_per_octave, self.bands + 2)
        edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 2 ** ((mels - 15) / mels_per_octave))
        hertz = np.linspace(0, self.rate // 2, self.window // 2 + 1)
        corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
        return np.array([np.interp(hertz, each, [0, 2 / (each[2] - each[0]), 0]) for each in corners])


@dataclass(frozen=True)
class SoundRecipe:
    """The steps that make a recording into a tensor.

    With its defaults, a recording keeps its rate and its level.
    """

    origin: str = ""
    rate: int | None = None
    standardises: bool = False
    """Whether each recording gets a mean of 0 and a variance of 1."""
    padding: float = 0.0
    log_mel: LogMel | None = None


def sound_recipe(config: Config | None, flags: Mapping[str, Any], takes_waveform: bool) -> SoundRecipe:
    """Return the recipe that a configuration and the flags ask for.

    `takes_waveform` says whether the input is shaped like a waveform, as it is if the model computes its own
    features.
    """
    given = flags.get("sample_rate")
    if not config or not ("sampling_rate" in config.values or config.family in ("whisper", "wav2vec2")):
        return SoundRecipe(rate=given)
    if config.family in _OWN_PADDING:
        raise config.refusal(f"is for {config.family}, whose padding lar cannot follow")
    rate = config.size("sampling_rate", 16000, MAX_RATE)
    if given and given != rate:
        raise UsageError(
            f"--sample_rate is {given:,}, but {config.path} says {rate:,}",
            "It is the rate that the model takes. That of a recording is read from its file.",
        )
    recipe = SoundRecipe(str(config.path), rate, padding=config.number("padding_value", 0))
    if config.family == "whisper" and not takes_waveform:
        if config.number("dither", 0):
            raise config.bad("dither")
        samples = config.size("chunk_length", 30, 600) * rate
        window, hop = config.size("n_fft", 400, 2**13), config.size("hop_length", 160)
        if not (2 <= window <= samples and hop <= samples // 2 and samples // hop * window <= 2**27):
            raise config.bad("hop_length")
        return replace(
            recipe, log_mel=LogMel(rate, config.size("feature_size", 80, 1024), window, hop, samples)
        )
    makes_features = config.size("feature_size", 1) > 2 or "num_mel_bins" in config.values
    if makes_features and not takes_waveform:
        raise config.refusal(
            f"asks for the features of {config.family or 'a model'}, and lar makes only Whisper's"
        )
    standardises = not makes_features and config.switch("do_normalize", config.family == "wav2vec2")
    return replace(recipe, standardises=standardises)
