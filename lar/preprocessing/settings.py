"""How a run turns text, pictures and sound into tensors: by its flags, then by the files beside its model."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lar.preprocessing.tokenizer import Tokenizer


class Preprocessing:
    """Each part is opened when it is first needed, so a run without such files pays for none."""

    def __init__(self, model: Path | None = None, *, tokenizer: Path | None = None) -> None:
        self.model, self._tokenizer = model, tokenizer

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """That of --tokenizer, or else the one beside the model. With neither, it raises a UsageError."""
        from lar.preprocessing.tokenizer import Tokenizer, find_tokenizer

        return Tokenizer(find_tokenizer(self.model, self._tokenizer))
