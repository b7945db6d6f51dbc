"""What the plugins that make inputs share, in `run.stash`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from lar.preprocessing.settings import Preprocessing
from lar.stash import Key

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from pathlib import Path

    from lar.inputs.variants import InputMaker, InputVariant

BATCH_SIZE: Key[int | None] = Key(lambda: None)
"""The size that the user gave to the batch dimension."""
INPUT_MAKER: Key[Callable[[], InputMaker] | None] = Key(lambda: None)
"""A function that returns what generates inputs of other sizes. It is not set under --strict."""
INPUT_VARIANTS: Key[Callable[[], Iterable[InputVariant]]] = Key(lambda: tuple)
"""A function that offers further input sets, if all the inputs are generated."""
PREPROCESSING: Key[Preprocessing] = Key(Preprocessing)
"""How text, pictures and sound become tensors. From `lar_before_load` on, its `tokenizer` is the run's."""
TEXT_FILES: Key[list[Path]] = Key(list)
"""The text files that the user gave. They are set in `lar_configure`."""
TEXT_WINDOWS: Key[Callable[[], Any] | None] = Key(lambda: None)
"""In a generation, a function that returns the feed of a text to score beside it."""
SCORES_TEXT: Key[bool] = Key(lambda: False)
"""Whether the text files are scored, so that their lines are no feed. It is set before loading."""
