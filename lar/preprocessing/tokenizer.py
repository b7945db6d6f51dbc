"""A tokenizer.json, with the settings that transformers keeps beside it."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from lar import extras
from lar.errors import UsageError
from lar.files.beside import find_beside, read_config
from lar.version import INPUTS_VERSION

FILE_NAME = "tokenizer.json"
NO_LIMIT = 10**9
"""transformers writes a number above this as the length of a tokenizer that has no limit."""
_FRAMED_BY_SETTINGS = re.compile(r"(Llama|CodeLlama|Cohere|Gemma|GPTNeoX)Tokenizer(Fast)?")
"""For these classes, transformers 4 lets add_bos_token and add_eos_token overrule the tokenizer's file."""


class EncodedText(NamedTuple):
    ids: list[int]
    type_ids: list[int]
    """For each token, 0 in the first text of a pair and usually 1 in the second."""
    is_cut: bool


def find_tokenizer(model: Path | None, given: Path | None) -> Path:
    """Return the tokenizer.json that the user named, by itself or by its folder, or else the model's."""
    if given and not given.is_dir():
        if not given.exists():
            raise UsageError(f"--tokenizer: no such file: {given}")
        return given
    place = given or model
    if place and (path := find_beside(place, FILE_NAME)):
        return path
    where = f"in {given}" if given else "beside the model"
    raise UsageError(f"there is no {FILE_NAME} {where}", "Name one with --tokenizer.")


class Tokenizer:
    """Turns text into token ids and back. It never pads, and cuts only when it is given a length."""

    def __init__(self, path: Path, model: Path | None = None, version: int = INPUTS_VERSION) -> None:
        extras.require("tokenizers", "tokenising text")
        self.path = path
        self._sentence_settings: dict[str, Any] = {}
        """The settings of sentence-transformers, which overrule those of transformers."""
        self._framing: dict[str, Any] | None = None
        self._encoder = self._open(None)
        if version > 1:
            for place in filter(None, (path, model)):
                self._sentence_settings |= read_config(place, "sentence_bert_config.json")
            self._framing = self._asked_framing()
            self._encoder = self._open(None) if self._framing else self._encoder
        self._cutters: dict[int, Any] = {}

    def encode(self, text: str, *, special_tokens: bool = True) -> list[int]:
        """Return a text's token ids.

        `special_tokens` says whether to add those that frame a text, such as [CLS] and [SEP].
        """
        if special_tokens:
            return self.tokens([text]).ids
        return list(self._encode(self._encoder, [text], False).ids)

    def tokens(self, texts: Sequence[str], length: int | None = None) -> EncodedText:
        """Encode a text or a pair with its special tokens, which survive the cut to `length`."""
        encoding = self._encode(self._encoder, texts, True)
        is_cut = length is not None and len(encoding.ids) > length
        if length is not None and is_cut:
            if length not in self._cutters:
                self._cutters[length] = self._open(length)
            encoding = self._encode(self._cutters[length], texts, True)
            if len(encoding.ids) > length:
                raise UsageError(f"a length of {length} has no room for the special tokens of {self.path}")
        return EncodedText(list(encoding.ids), list(encoding.type_ids), is_cut)

    def decode(self, ids: Sequence[int], *, special_tokens: bool = False) -> str:
        """Return the text of token ids. `special_tokens` says whether to keep special tokens in it."""
        return str(self._encoder.decode([int(id) for id in ids], skip_special_tokens=not special_tokens))

    def token_id(self, token: str) -> int | None:
        found: int | None = self._encoder.token_to_id(token)
        return found

    def special_id(self, role: str) -> int | None:
        """Return the id of the token that the settings name for a role, such as `eos` or `pad`."""
        token = self._named_token(f"{role}_token")
        return self.token_id(token) if isinstance(token, str) else None

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The content of tokenizer_config.json, over that of the older special_tokens_map.json."""
        files = ("special_tokens_map.json", "tokenizer_config.json")
        return {k: v for name in files for k, v in read_config(self.path, name).items() if v is not None}

    @cached_property
    def padding_id(self) -> int:
        """The token to pad with. Decoders often have none, and use their last one, which a mask hides."""
        named = self.special_id("pad"), self.token_id("[PAD]"), self.token_id("<pad>"), self.special_id("eos")
        return next((id for id in named if id is not None), 0)

    @property
    def pads_left(self) -> bool:
        return self.settings.get("padding_side") == "left"

    @property
    def max_length(self) -> int | None:
        """The most tokens that the model was made for, if the settings say."""
        length = self._sentence_settings.get("max_seq_length") or self.settings.get("model_max_length")
        return int(length) if isinstance(length, int | float) and 0 < length < NO_LIMIT else None

    def _named_token(self, key: str) -> Any:
        token = self.settings.get(key)
        return token.get("content") if isinstance(token, dict) else token

    def _asked_framing(self) -> dict[str, Any] | None:
        """Return a post-processor that adds the tokens which the settings ask for, if the file's does not."""
        settings = self.settings
        is_followed = _FRAMED_BY_SETTINGS.fullmatch(str(settings.get("tokenizer_class", "LlamaTokenizer")))
        if not (is_followed and settings.keys() & {"add_bos_token", "add_eos_token"}):
            return None
        bare, framed = (list(self._encode(self._encoder, ["a"], special).ids) for special in (False, True))
        ends: dict[str, list[int]] = {}
        for role, is_there in (("bos", framed[:1] != bare[:1]), ("eos", framed[-1:] != bare[-1:])):
            token = self.special_id(role)
            ends[role] = [token] if settings.get(f"add_{role}_token", is_there) and token is not None else []
        if framed == [*ends["bos"], *bare, *ends["eos"]]:
            return None

        def around(text: str, type_id: int) -> list[dict[str, Any]]:
            before, after = ([{"SpecialToken": {"id": r, "type_id": type_id}} for _ in ends[r]] for r in ends)
            return [*before, {"Sequence": {"id": text, "type_id": type_id}}, *after]

        return {
            "type": "TemplateProcessing",
            "single": around("A", 0),
            "pair": around("A", 0) + around("B", 1),
            "special_tokens": {r: {"id": r, "ids": ids, "tokens": [r]} for r, ids in ends.items() if ids},
        }

    def _open(self, length: int | None) -> Any:
        """Load the tokenizer without the padding and the length of its last use, as transformers does."""
        import tokenizers

        try:
            content = self.path.read_text("utf-8-sig")
            if self._framing:
                content = json.dumps(json.loads(content) | {"post_processor": self._framing})
            loaded: Any = tokenizers.Tokenizer.from_str(content)
            side: Any = "left" if self.settings.get("truncation_side") == "left" else "right"
            if hasattr(loaded, "compile"):
                loaded.padding = None
                loaded.truncation = tokenizers.Truncation(length, direction=side) if length else None
                return loaded.compile()
            # Before version 1.0, which is where transformers 4 holds the package.
            loaded.no_padding()
            loaded.enable_truncation(length, direction=side) if length else loaded.no_truncation()
        except UsageError:
            raise
        except Exception as error:  # Older versions raise nothing more specific.
            raise UsageError(f"cannot read {self.path} as a {FILE_NAME}: {error}") from error
        return loaded

    def _encode(self, encoder: Any, texts: Sequence[str], special_tokens: bool) -> Any:
        if self._sentence_settings.get("do_lower_case"):
            texts = [text.lower() for text in texts]
        item = texts[0] if len(texts) == 1 else tuple(texts)
        try:
            return encoder.encode_batch([item], add_special_tokens=special_tokens)[0]
        except Exception as error:
            raise UsageError(f"{self.path} cannot tokenise {texts[0][:40]!r}: {error}") from error
