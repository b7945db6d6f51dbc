"""How a run turns text, tables, pictures and sound into tensors: by its flags, then by its model's files."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lar.version import INPUTS_VERSION

if TYPE_CHECKING:
    from lar.preprocessing.config import Config, Medium
    from lar.preprocessing.tokenizer import Tokenizer

PICTURE_FLAGS = ("mean", "std", "bgr", "resize", "interpolation")
SOUND_FLAGS = ("sample_rate",)


class Preprocessing:
    """The settings and helpers that turn files into tensors.

    Each part is opened when it is first needed, so a run without such files pays for none.
    """

    def __init__(
        self,
        model: Path | None = None,
        *,
        tokenizer: Path | None = None,
        config: Path | None = None,
        flags: Mapping[str, Any] | None = None,
        columns: Sequence[str | Mapping[str, Any]] = (),
        decimal: str | None = None,
        version: Callable[[], int] = lambda: INPUTS_VERSION,
    ) -> None:
        """Keep the settings. Without `model` and `config`, no file has a say in pictures and sound."""
        self.model, self._tokenizer, self._config = model, tokenizer, config
        self.flags = flags or {}
        """The given flags among `PICTURE_FLAGS`, `SOUND_FLAGS` and --preprocessor."""
        self.columns, self.decimal = columns, decimal
        self.ranged: Collection[str] = ()
        """The names of the inputs that --input_range scales."""
        self.first_axes: Mapping[str, int | str | None] = {}
        """Each input's first dimension as the model declares it, before any flag has set it."""
        self.version = version
        """Gives the run's `INPUTS_VERSION`."""
        self.recipes: dict[str, str] = {}
        """What is done to each input's pictures or sound, if anything. A resume must do the same."""
        self.input_headings: set[str] = set()
        """The plain names of the columns that inputs have taken. A table for --expect may have them too."""
        self._configs: dict[Medium, Config | None] = {}
        self.used_flags: set[str] = set()
        self.keeps_whole: Callable[[], bool] = lambda: False
        """Says whether Whisper's features span a whole recording, as the model goes through it by itself."""
        self.is_chat = False
        """Whether each text is put into the chat template. Set it before the tokenizer is used."""

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer of --tokenizer, or else the one beside the model.

        With neither, raise a UsageError.
        """
        from lar.preprocessing.tokenizer import Tokenizer, find_tokenizer

        path = find_tokenizer(self.model, self._tokenizer)
        if self.is_chat:
            from lar.preprocessing.chat import ChatTokenizer

            return ChatTokenizer(path, self.model, self.version())
        return Tokenizer(path, self.model, self.version())

    def config(self, medium: Medium) -> Config | None:
        """Return the configuration of --preprocessor, or else the one beside the model, if there is one."""
        from lar.preprocessing.config import find_config

        if self.flags.get("preprocessor") == "none":
            return None
        if medium not in self._configs:
            self._configs[medium] = find_config(self.model, self._config, medium, self.version())
        return self._configs[medium]
