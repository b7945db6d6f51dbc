"""Transcribing recordings of any length, window by window, as transformers does for Whisper."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lar.generation.decoding import CHOSEN, START, Decoding, Setup
from lar.generation.export import fixed_size
from lar.tensors import Array, Value

WINDOW_FRAMES = 3000
"""The frames that Whisper's encoder takes, if its file leaves that open."""

Decode = Callable[[Mapping[str, Value]], Decoding]
"""Runs one generation to its end."""


class Window(NamedTuple):
    row: int
    inputs: Mapping[str, Value]
    """The inputs on which a `Decoding` makes this window's text."""
    kept: int
    """The number of its new tokens that belong to the transcript."""
    is_cut: bool
    """Whether the limit on tokens has ended its text, so that the rest of it was not heard."""


def needs_windows(setup: Setup, inputs: Mapping[str, Value]) -> bool:
    """Whether the inputs are recordings that one generation cannot transcribe."""
    if not setup.rules.timestamps or setup.export.takes_text or START in inputs:
        return False
    name, frames = _features(setup)
    return setup.rules.is_timed or np.shape(inputs[name])[-1] != frames  # type: ignore[arg-type]


def transcribe(setup: Setup, inputs: Mapping[str, Value], decode: Decode) -> Iterator[Window]:
    """Yield each window of each recording, as soon as `decode` has made its text."""
    rules, (name, frames) = setup.rules, _features(setup)
    assert rules.timestamps
    for row, features in enumerate(np.asarray(inputs[name])):
        others = {key: np.asarray(value)[row : row + 1] for key, value in inputs.items()}
        length, seek = max(_length(features), 1), 0
        is_timed = rules.is_timed or length > frames
        start = [token for token in rules.start if not (is_timed and token == rules.timestamps.forbidding)]
        while seek < length:
            heard = features[np.newaxis, :, seek : min(seek + frames, length)]
            window = {**others, name: np.pad(heard, [(0, 0), (0, 0), (0, frames - heard.shape[-1])])}
            window[START] = np.array([[CHOSEN if token is None else token for token in start]])
            text = decode(window).texts[0]
            # The language that the first window has shown holds for all of them.
            start, made = list(text[: len(start)]), text[len(start) :]
            has_ended = made[-1] in rules.ends
            kept, onward = len(made), None
            if is_timed:
                kept, onward = rules.timestamps.finished(made[:-1] if has_ended else made)
            yield Window(row, window, kept, is_timed and not has_ended and onward is None)
            seek += onward or frames


def _features(setup: Setup) -> tuple[str, int]:
    """Return the input of a speech model's features, and the frames that it takes."""
    name, port = next(iter(setup.export.source.items()))
    return name, fixed_size(port) or WINDOW_FRAMES


def _length(features: Array) -> int:
    """Return a recording's frames, without the zeros that pad it to the longest in its batch."""
    return int(np.flatnonzero(features.any(axis=0)).max(initial=-1)) + 1
