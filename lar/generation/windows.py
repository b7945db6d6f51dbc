"""A text file as one stream of tokens, cut into windows. The tokens wait on disk, and not in memory."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lar.context.feed import Feed
from lar.errors import UsageError
from lar.files import fingerprint
from lar.generation.export import TOKENS
from lar.preprocessing.tokenizer import Tokenizer
from lar.tensors import Value
from lar.tensors.records import open_lines

BLOCK_CHARACTERS = 2**16
# Places that no token spans: before the space between two words, and at the start of a line.
_SEAM = re.compile(r"(?<=\w)(?= \w)|(?<=\S\n)(?=\S)")
_CONTEXT_CHARACTERS = 16


class TextWindows(Feed):
    """Each window starts with the tokens that the tokenizer puts before a text, such as <s>."""

    names = (TOKENS,)

    def __init__(self, path: Path, tokenizer: Tokenizer, window: int) -> None:
        self.path, self.window, self._tokenizer = path, window, tokenizer
        bare, framed = (tokenizer.encode("a", special_tokens=special) for special in (False, True))
        self._lead = framed[: framed.index(bare[0])] if bare and bare[0] in framed else []
        self._stride = window - len(self._lead)
        if self._stride < 1:
            raise UsageError(
                f"a window of {window} has no room beside the special tokens of {tokenizer.path}"
            )
        self._file = tempfile.TemporaryFile(prefix="lar-")  # noqa: SIM115
        context = ""
        for block in _blocks(path):
            # Some tokenizers treat the start of a text specially, so each block is given the end of the last.
            ids, known = (
                tokenizer.encode(words, special_tokens=False) for words in (context + block, context)
            )
            self._file.write(np.array(ids[len(known) :], np.int32).tobytes())
            context = block[-_CONTEXT_CHARACTERS:]
        self.tokens = self._file.tell() // 4
        if self.tokens < 2:
            self.close()
            raise UsageError(f"{path} has fewer than two tokens, so there is nothing to score")
        self.iterations = -(-self.tokens // self._stride)

    def inputs(self, iteration: int) -> Mapping[str, Value]:
        self._file.seek(4 * iteration * self._stride)
        ids = np.frombuffer(self._file.read(4 * self._stride), np.int32)
        return {TOKENS: np.array([[*self._lead, *ids]], np.int64)}

    def locate(self, iteration: int) -> tuple[range, str]:
        start, stop = iteration * self._stride, min(self.tokens, (iteration + 1) * self._stride)
        return range(iteration, iteration + 1), f"tokens {start:,} to {stop - 1:,} of {self.path}"

    def identity(self) -> Mapping[str, Any]:
        return {"the text": fingerprint([self.path, self._tokenizer.path]), "--window": self.window}

    def close(self) -> None:
        self._file.close()


def _blocks(path: Path) -> Iterator[str]:
    held = ""
    with open_lines(path) as lines:
        for line in lines:
            held += line.rstrip("\r\n") + ("\n" if line.endswith(("\r", "\n")) else "")
            start = 0
            while len(held) - start > 2 * BLOCK_CHARACTERS:
                seam = _SEAM.search(held, start + BLOCK_CHARACTERS, start + 2 * BLOCK_CHARACTERS)
                end = seam.start() if seam else start + 2 * BLOCK_CHARACTERS
                yield held[start:end]
                start = end
            held = held[start:]
    yield held
