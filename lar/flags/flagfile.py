"""Splitting a flag file into words, and writing one."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from lar.errors import UsageError
from lar.text import printable

FORMAT_VERSION = 1
MAX_BYTES = 10_000_000

_VERSION_LINE = re.compile(r"#\s*lar flag file, version (\d+)")
# Unlike in a shell, a backslash is an ordinary character: Windows paths and regexes need it.
_PIECE = re.compile(
    r"""(?P<comment>(?:\#|//(?=\s|$)|^\s*//).*)
      | (?P<word>(?:"[^"]*"|'[^']*'|“[^”]*”|[^\s"'“])+)
      | (?P<unclosed>\S)""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"""\"([^"]*)"|'([^']*)'|“([^”]*)”""")


class Word(NamedTuple):
    text: str
    file: Path | None = None
    line: int = 0

    def locate(self, message: str) -> str:
        return f"{self.file}, line {self.line}: {message}" if self.file else message


def read_flagfile(path: Path) -> list[Word]:
    words = []
    for number, line in enumerate(_read_text(path).splitlines(), 1):
        here = Word("", path, number)
        if (version := _VERSION_LINE.match(line)) and int(version[1]) > FORMAT_VERSION:
            raise UsageError(here.locate(f"a flag file of version {version[1]} needs a newer lar"))
        for piece in _PIECE.finditer(line):
            if piece["unclosed"]:
                raise UsageError(here.locate(f"the quote {piece['unclosed']} is never closed"))
            # A lone backslash is the line continuation of a pasted command.
            if piece["word"] and piece["word"] != "\\":
                words.append(here._replace(text=_QUOTED.sub(r"\1\2\3", piece["word"])))
    return words


def format_flagfile(comment: str, flags: Iterable[Sequence[str]]) -> str:
    """`flags` are pairs of a name and a value."""
    lines = [f"# lar flag file, version {FORMAT_VERSION}", f"# {printable(comment)}"]
    lines += [f"--{name}{'=' if value.startswith('-') else ' '}{_quoted(value)}" for name, value in flags]
    return "".join(f"{line}\n" for line in lines)


def _quoted(value: str) -> str:
    if re.fullmatch(r"[\w.,:=+-]+", value):
        return value
    return "'\"'".join(f'"{piece}"' for piece in value.split('"'))


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the flag file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"the flag file {path} is not UTF-8 text", "Save it as UTF-8.") from error
    if len(content) > MAX_BYTES:
        raise UsageError(f"the flag file {path} is over the limit of {MAX_BYTES // 10**6} MB")
    if "\0" in content:
        raise UsageError(f"the flag file {path} is not UTF-8 text", "Save it as UTF-8.")
    return content
