"""--text: a file with a line for each item, as token ids with their mask and types."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lar import UsageError, text
from lar.files import fingerprint
from lar.inputs import names
from lar.preprocessing.settings import Preprocessing
from lar.tensors import Port, Value, conform
from lar.tensors.convert import Note
from lar.tensors.records import Lines, Records
from lar_plugins.data.feeds.sources import ItemSource


class Sentence(NamedTuple):
    line: int
    text: str


class TextSource(ItemSource):
    """The lines of a file, as they are, for a string input."""

    def __init__(self, path: Path, port: Port, note: Note) -> None:
        self._path, self._port, self._note = path.absolute(), port, note
        self._sentences = Records(path, _sentences, check=self._texts)
        self.label, self.length = str(path), len(self._sentences)
        self.origins = {port.name: self.label}
        if self.length and (empty := self._sentences[self.length - 1].line - self.length):
            note(f"{path}: passing over {text.count(empty, 'empty line')}")

    def read(self, items: Sequence[int], is_batch: bool) -> dict[str, Value]:
        lines = np.array([self._sentences[item].text for item in items], object)
        rank = len(self._port.shape) if self._port.shape is not None else 1
        shape = (-1, *[1] * (rank - 1)) if rank or len(items) > 1 else ()
        return {self._port.name: conform(lines.reshape(shape), self._port, self._origin(items))}

    def fingerprint(self) -> str:
        return fingerprint([self._path])

    def places(self, items: Sequence[int]) -> list[str]:
        return [self._origin(items)]

    def _texts(self, sentence: Sentence) -> list[str]:
        """Return the texts in a line, or refuse it. Each line is tried before the run."""
        return [sentence.text]

    def _origin(self, items: Sequence[int]) -> str:
        first, last = (self._sentences[item].line for item in (items[0], items[-1]))
        return f"{self.label}, " + (f"line {first}" if len(items) == 1 else f"lines {first} to {last}")


class TokenSource(TextSource):
    """The lines of a file as tokens, padded to a batch's longest line or to the input's fixed length."""

    def __init__(
        self,
        path: Path,
        port: Port,
        ports: Mapping[str, Port],
        preprocessing: Preprocessing,
        note: Note,
        *,
        has_pairs: bool,
    ) -> None:
        self._has_pairs, self.label = has_pairs, str(path)
        self._tokenizer = tokenizer = preprocessing.tokenizer
        super().__init__(path, port, note)
        self._mask = _companion(port, ports, names.is_token_mask)
        self._types = _companion(port, ports, names.is_token_types)
        self.origins = {each.name: self.label for each in (port, self._mask, self._types) if each}
        self._fixed = port.shape[-1] if port.shape and isinstance(port.shape[-1], int) else None
        self._limit = self._fixed or tokenizer.max_length
        note(f"{', '.join(self.origins)}: {text.count(self.length, 'line')} of {path}, by {tokenizer.path}")

    def read(self, items: Sequence[int], is_batch: bool) -> dict[str, Value]:
        tokenizer = self._tokenizer
        rows = [tokenizer.tokens(self._texts(self._sentences[item]), self._limit) for item in items]
        length = self._fixed or max(len(row.ids) for row in rows)
        ids = np.full((len(rows), length), tokenizer.padding_id, np.int64)
        mask, types = np.zeros_like(ids), np.zeros_like(ids)
        for number, row in enumerate(rows):
            if not row.ids:
                raise UsageError(f"{self._origin([items[number]])}, gives no tokens")
            place = number, slice(-len(row.ids), None) if tokenizer.pads_left else slice(len(row.ids))
            ids[place], mask[place], types[place] = row.ids, 1, row.type_ids
        if any(row.is_cut for row in rows):
            self._note(f"{self.label}: longer lines are cut to {self._limit:,} tokens")
        if not (self._mask or mask.all()):
            self._note(f"{self.label}: the model takes no attention mask, so padding may change its outputs")
        values: dict[str, Value] = {}
        for port, array in ((self._port, ids), (self._mask, mask), (self._types, types)):
            if port:
                is_flat = port.shape is not None and len(port.shape) == 1 and len(rows) == 1
                values[port.name] = conform(array[0] if is_flat else array, port, self._origin(items))
        return values

    def fingerprint(self) -> str:
        tokenizer = self._tokenizer
        settings = self._has_pairs, self._fixed, self._limit, tokenizer.padding_id, tokenizer.pads_left
        return f"{fingerprint([self._path, tokenizer.path])} {settings}"

    def _texts(self, sentence: Sentence) -> list[str]:
        if not self._has_pairs:
            return [sentence.text]
        if len(texts := sentence.text.split("\t")) != 2:
            tabs = text.count(len(texts) - 1, "tab")
            raise UsageError(
                f"--text_pairs needs one tab, but {self.label}, line {sentence.line}, has {tabs}"
            )
        return texts


def text_port(name: str | None, ports: Mapping[str, Port], path: Path) -> Port:
    """Return the input that takes the text: the one that the user named, or the only one that can."""
    able = [port for port in ports.values() if _takes_text(port)]
    if name is not None:
        if ports[name] not in able:
            raise UsageError(f"--text: {name} takes {ports[name]}, which is neither token ids nor text")
        return ports[name]
    able = [port for port in able if not (names.is_token_mask(port.name) or names.is_token_types(port.name))]
    named = [port for port in able if names.is_token_ids(port.name)]
    if len(found := [port for port in named if port.name == "input_ids"] or named or able) == 1:
        return found[0]
    inputs = f"The model's inputs: {text.listing([f'{p.name} ({p})' for p in ports.values()], 6) or 'none'}"
    if found:
        raise UsageError(
            f"--text: say which input {path} is for, as {text.shell_word(f'NAME:{path}')}", inputs
        )
    raise UsageError("--text: no input of the model takes token ids or text", inputs)


def _takes_text(port: Port) -> bool:
    if port.containers or not port.dtype:
        return False
    is_row = port.shape is None or len(port.shape) in (1, 2)
    return port.dtype.kind == "string" or (port.dtype.kind == "integer" and is_row)


def _companion(ids: Port, ports: Mapping[str, Port], meaning: names.Meaning) -> Port | None:
    """Return the mask or the types that go with an input of ids.

    Of `attention_mask` and `decoder_attention_mask`, `decoder_input_ids` goes with the second.
    """
    owner = names.is_token_ids.owner(ids.name) or ""
    for port in ports.values():
        is_alike = port.shape is None or ids.shape is None or len(port.shape) == len(ids.shape)
        if is_alike and meaning.owner(port.name) == owner:
            return port
    return None


def _sentences(lines: Lines) -> Iterator[Sentence]:
    return (Sentence(lines.number, line.rstrip("\r\n")) for line in lines if not line.isspace())
