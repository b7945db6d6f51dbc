"""Tidying a command line and its flag files into the `--name=value` words that absl parses.

Left to itself, absl takes `--profile --verbose` as a path and `--verbose false` as a model.
"""

import os
import re
import shlex
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile, zip_longest
from pathlib import Path

from lar import text
from lar.errors import UsageError
from lar.files.destinations import MODEL_SUFFIXES
from lar.flags.flagfile import Word, locate_flagfile, read_flagfile
from lar.flags.registry import Declaration, FlagRegistry

MAX_FLAGFILES = 100

_FLAG = re.compile(r"--|-(?!inf(inity)?\b)[A-Za-z]")
_BOOLEANS = ("true", "false", "0", "1", "yes", "no", "on", "off")


class Arguments:
    """What a run is given, with its flag files read. It needs no registry, as it may name plugins."""

    def __init__(self, words: Iterable[str] = ()) -> None:
        self.files: list[Path] = []
        """The flag files that were read."""
        self.error: UsageError | None = None
        """What is wrong with a flag file. The other words are kept, as they may name an old report."""
        self._stretches: list[list[Word]] = []
        """A flag takes its value from its own stretch, and so from its own file."""
        self._expand(map(Word, words), ())

    def values_of(self, name: str) -> list[str]:
        """Return the unparsed values of a flag that may be repeated."""
        found: list[str] = []
        for stretch in self._stretches:
            words = [*takewhile(lambda word: word != "--", (word.text for word in stretch))]
            found += filter(None, (_value_of(name, *pair) for pair in zip_longest(words, words[1:])))
        return found

    def count_mentions(self, file: Path) -> int:
        """Return how many of the arguments name the file, alone or as a part of a value."""
        return sum(any(_is_file(part, file) for part in _possible_paths(word)) for word in self._words())

    def apply(self, flags: FlagRegistry) -> list[Word]:
        """Set the flags, and return the words that belong to none."""
        if self.error:
            raise self.error
        return [word for stretch in self._stretches for word in _apply_words(flags, stretch)]

    def _words(self) -> list[str]:
        return [word.text for stretch in self._stretches for word in stretch]

    def _expand(self, words: Iterable[Word], open_files: tuple[Path, ...]) -> None:
        pending = deque(words)
        self._stretches.append([])
        while pending and pending[0].text != "--":
            word = pending.popleft()
            if name := _value_of("flagfile", word.text, pending[0].text if pending else None):
                if "=" not in word.text:
                    pending.popleft()
                self._include(word._replace(text=name), open_files)
                self._stretches.append([])
            else:
                self._stretches[-1].append(word)
        self._stretches[-1] += pending

    def _include(self, name: Word, open_files: tuple[Path, ...]) -> None:
        if self.error:
            return
        try:
            path = locate_flagfile(name)
            identity = Path(os.path.realpath(path))
            if identity in open_files:
                raise UsageError(name.locate(f"the flag file {path} includes itself"))
            if len(self.files) == MAX_FLAGFILES:
                raise UsageError(name.locate(f"more than {MAX_FLAGFILES} flag files are included"))
            self.files.append(path)
            self._expand(read_flagfile(path, self._complain), (*open_files, identity))
        except UsageError as error:
            self._complain(error)

    def _complain(self, error: UsageError) -> None:
        self.error = self.error or error


def _possible_paths(word: str) -> set[str]:
    """Return every part of a word that may be a path.

    A path may follow `--flag=` or `name:`, and may be one of several with `;` or `,` between them.
    """
    values = {word, word.partition("=")[2]}
    values |= {part for value in values for part in (*value.split(";"), *value.split(","))}
    return values | {tail for value in values for tail in (value.partition(":")[2], value.rpartition(":")[2])}


def _is_file(spelling: str, file: Path) -> bool:
    try:
        return file.samefile(os.path.expanduser(spelling.strip()))
    except (OSError, ValueError):
        return False


def _value_of(name: str, word: str, following: str | None) -> str | None:
    """Return the flag's value if the word is that flag.

    A flag without a value is left for `apply` to refuse.
    """
    spelling, equals, value = word.lstrip("-").partition("=")
    if spelling.replace("-", "_") != name or not _FLAG.match(word):
        return None
    return value if equals else None if following is None or _FLAG.match(following) else following


def spell_command(model: Path | None, flags: FlagRegistry) -> list[str]:
    """Return the words that repeat this run, with what flag files held. Values in memory are only named."""
    words = ["lar", str(model)] if model else ["lar"]
    for name, given in flags.as_given().items():
        flag = flags.require(name)
        for value in given if flag.repeat else [given]:
            if not flag.metavar:
                words.append(f"--{name}" if flags[name] else f"--no{name}")
                continue
            if isinstance(value, Mapping):
                value = ";".join(_spell_pair(*pair) for pair in value.items())
            words += [f"--{name}={value}"] if _FLAG.match(value) else [f"--{name}", value]
    return words


def _spell_pair(name: object, value: object) -> str:
    shown = value if isinstance(value, str | os.PathLike | int | float) else f"<{type(value).__name__}>"
    return f"{shown}" if name is None else f"{name}:{shown}"


def no_model(flags: FlagRegistry) -> UsageError:
    """Return the error of a run without a model, which an output flag may have swallowed."""
    for name, (path, _) in flags.outputs().items():
        if path.suffix in MODEL_SUFFIXES:
            return UsageError(f"no model given: --{name} took {path} as the file to write")
    return UsageError("no model given", "Usage: lar MODEL [flags]. See lar --help.")


def sole_model(flags: FlagRegistry, positional: Sequence[Word], given: Path | None = None) -> Path | None:
    """Return the model that the words name, and refuse any further word."""
    if not positional:
        return given
    if given:
        raise _stray_error(flags, positional[0])
    model = next((word for word in positional if word.text.endswith(MODEL_SUFFIXES)), positional[0])
    for word in positional:
        if word is not model:
            raise _stray_error(flags, word)
    return Path(os.path.expanduser(model.text))


def _apply_words(flags: FlagRegistry, words: Iterable[Word]) -> list[Word]:
    pending, positional = deque(words), list[Word]()
    while pending:
        word = pending.popleft()
        if word.text == "--":
            return [*positional, *pending]
        if not _FLAG.match(word.text):
            positional.append(word)
            continue
        try:
            flag, value = _take_flag(flags, word.text, pending)
            flags.assign(flag.name, value)
        except UsageError as error:
            raise UsageError(word.locate(error.message), *error.details) from error
    return positional


def _take_flag(flags: FlagRegistry, word: str, pending: deque[Word]) -> tuple[Declaration, str]:
    spelling, equals, value = word.lstrip("-").partition("=")
    if not flags.find(spelling) and not equals:
        negated = flags.find(re.sub("^no[-_]?", "", spelling))
        if negated and not negated.metavar:
            return negated, "false"
    flag = flags.require(spelling)
    if equals:
        return flag, value
    following = pending[0].text if pending else None
    if not flag.metavar:
        if following and following.lower() in _BOOLEANS:
            raise UsageError(
                f"stray argument {following!r}: --{flag.name} is a switch and takes no value",
                f"Write --{flag.name} or --no{flag.name}.",
            )
        return flag, "true"
    if following is None:
        raise UsageError(f"--{flag.name} needs a value: --{flag.name} {flag.metavar}")
    if _FLAG.match(following):
        raise UsageError(
            f"--{flag.name} needs a value, but the flag {following} follows it",
            f"Write --{flag.name} {flag.metavar}, or {text.flag(flag.name, following)} if that is the value.",
        )
    return flag, pending.popleft().text


def _stray_error(flags: FlagRegistry, word: Word) -> UsageError:
    advice = "lar takes one model. Quote a value that holds spaces, and repeat a flag for each of its values."
    for switch in flags.turned_on():
        if not switch.metavar and (writer := flags.find(f"{switch.name}_output")):
            advice = f"--{switch.name} takes no value. Did you mean --{writer.name} {shlex.quote(word.text)}?"
    if flag := flags.find(re.split("[=:]", word.text.lstrip("–—"))[0]):
        advice = f"Did you mean --{flag.name}, with two plain hyphens?"
    return UsageError(word.locate(f"stray argument {word.text!r}"), advice)
