"""Splitting a flag file into words, and writing one."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from lar.errors import UsageError
from lar.text import printable

FORMAT_VERSION = 1
MAX_BYTES = 10_000_000
READY_FOLDER, READY_PREFIX = Path(__file__).parent.with_name("configs"), "lar:"

# These are compiled on first use, as most runs have no flag file.
_VERSION_LINE = r"#\s*lar flag file, version (\d+)"
# Unlike in a shell, a backslash is an ordinary character: Windows paths and regexes need it.
_PIECE = r"""(?x)
      (?P<comment>(?:\#|//(?=\s|$)|^\s*//).*)
    | (?P<word>(?:"[^"]*"|'[^']*'|[^\s"'])+)
    | (?P<unclosed>\S)"""
_QUOTED = r"""\"([^"]*)"|'([^']*)'"""


class Word(NamedTuple):
    text: str
    file: Path | None = None
    line: int = 0

    def locate(self, message: str) -> str:
        return f"{self.file}, line {self.line}: {message}" if self.file else message


def locate_flagfile(name: Word) -> Path:
    """Return the file that a word names: one of lar's own as `lar:NAME`, or else a path."""
    path = (name.file.parent if name.file else Path()) / os.path.expanduser(name.text)
    if not name.text.startswith(READY_PREFIX) or os.path.exists(path):
        return path
    ready = {READY_PREFIX + file.stem: file for file in sorted(READY_FOLDER.glob("*.flags"))}
    if name.text not in ready:
        raise UsageError(name.locate(f"lar has no flag file {name.text}"), f"It has {', '.join(ready)}.")
    return ready[name.text]


def read_flagfile(path: Path, complain: Callable[[UsageError], None]) -> list[Word]:
    """Return the file's words. A line with an unclosed quote goes to `complain`, and the rest is read."""
    words = []
    for number, line in enumerate(_read_text(path).splitlines(), 1):
        here = Word("", path, number)
        if (version := re.match(_VERSION_LINE, line)) and int(version[1]) > FORMAT_VERSION:
            raise UsageError(here.locate(f"a flag file of version {version[1]} needs a newer lar"))
        for piece in re.finditer(_PIECE, line):
            if piece["unclosed"]:
                complain(UsageError(here.locate(f"the quote {piece['unclosed']} is never closed")))
                break
            # A lone backslash is the line continuation of a pasted command.
            if piece["word"] and piece["word"] != "\\":
                words.append(here._replace(text=re.sub(_QUOTED, r"\1\2", piece["word"])))
    return words


def format_flagfile(comment: str, flags: Iterable[Sequence[str]]) -> str:
    """Return the text of a flag file. `flags` are pairs of a name and a value."""
    lines = [f"# lar flag file, version {FORMAT_VERSION}", f"# {printable(comment)}"]
    lines += [f"--{name}{'=' if needs_equals(value) else ' '}{_quoted(value)}" for name, value in flags]
    return "".join(f"{line}\n" for line in lines)


def needs_equals(value: str) -> bool:
    """Return whether the value would be misread as a word of its own: as a flag, or after a switch."""
    return value.startswith("-") or value in ("true", "false")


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
