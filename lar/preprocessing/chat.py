"""A tokenizer that first puts a text into the model's chat template, as a user's message."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lar.errors import UsageError
from lar.files.beside import find_beside, read_config
from lar.preprocessing.tokenizer import EncodedText, Tokenizer

# These tags only mark the answers for training.
_GENERATION_TAG = re.compile(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})")


class ChatTokenizer(Tokenizer):
    def tokens(self, texts: Sequence[str], length: int | None = None) -> EncodedText:
        """Encode a message in its template. Only the message is cut, as the answer needs what follows it."""
        ids = self._in_template(texts[0])
        if length is None or len(ids) <= length:
            return EncodedText(ids, [0] * len(ids), False)
        # The template's own tokens are those that any two messages have in common.
        others = [self._in_template(word) for word in ("a", "b")]
        before = _shared_start([ids, *others])
        after = _shared_start([each[before:][::-1] for each in (ids, *others)])
        if (room := length - before - after) < 1:
            raise UsageError(f"a length of {length} has no room for the chat template beside {self.path}")
        start = before if self.settings.get("truncation_side") == "left" else before + room
        del ids[start : start + len(ids) - length]
        return EncodedText(ids, [0] * length, True)

    def _in_template(self, message: str) -> list[int]:
        """Return the tokens of a message in the template, which writes the special ones itself."""
        return self.encode(self._render(message), special_tokens=False)

    def _render(self, message: str) -> str:
        tokens = {key: self._named_token(key) for key in self.settings if key.endswith("_token")}
        try:
            messages = [{"role": "user", "content": message}]
            return self._template.render(
                tokens, messages=messages, tools=None, documents=None, add_generation_prompt=True
            )
        except (TemplateError, ArithmeticError, OSError, RecursionError, TypeError, ValueError) as error:
            raise UsageError(f"--chat: the template beside {self.path} fails: {error}") from error

    @cached_property
    def _template(self) -> Template:
        """The model's chat template.

        A template is a stranger's code, so it runs in a sandbox, with what transformers offers it.
        """
        source: Any
        if file := find_beside(self.path, "chat_template.jinja"):
            source = file.read_text("utf-8-sig")
        else:
            source = (read_config(self.path, "chat_template.json") or self.settings).get("chat_template")
        if isinstance(source, list):
            source = next((each.get("template") for each in source if each.get("name") == "default"), None)
        if not isinstance(source, str):
            raise UsageError(f"--chat: there is no chat template beside {self.path}", "Leave out --chat.")
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        environment.globals.update(
            raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form)
        )
        return environment.from_string(_GENERATION_TAG.sub(r"\1with\2", source))


def _shared_start(texts: Sequence[Sequence[int]]) -> int:
    """Return the number of tokens with which all the texts begin."""
    return len(list(takewhile(lambda tokens: len(set(tokens)) == 1, zip(*texts, strict=False))))


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
