"""Setting flags from a command line, a flag file or keyword arguments.

absl's own parser takes `--profile --verbose` as a path and `--verbose false` as a model, so the
words are paired with their flags here.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lar.errors import UsageError
from lar.files.destinations import MODEL_SUFFIXES
from lar.flags.flagfile import Word, read_flagfile
from lar.flags.registry import Declaration, FlagRegistry
from lar.flags.values import setting

MAX_FLAGFILES = 100

_FLAG = re.compile(r"--|-(?!inf)[A-Za-z]")
_BOOLEANS = ("true", "false", "0", "1", "yes", "no", "on", "off")


def apply_arguments(flags: FlagRegistry, arguments: Iterable[str]) -> list[Word]:
    """Set the flags, and return the words that belong to none."""
    return _apply_words(flags, [Word(argument) for argument in arguments], ())


def apply_keywords(flags: FlagRegistry, keywords: Mapping[str, Any]) -> None:
    # A flag file comes first, so that the other keywords override it.
    for name, value in sorted(keywords.items(), key=lambda item: item[0] != "flagfile"):
        flag = flags.require(name)
        if value is None:
            continue
        several = isinstance(value, list) and (flag.repeat or flag.name == "flagfile")
        for item in value if several else [value]:
            if flag.parse is setting and isinstance(item, Mapping):
                for key, entry in item.items():
                    flags.assign(flag.name, f"{key}={entry}")
            elif flag.name != "flagfile":
                flags.assign(flag.name, item if flag.repeat and isinstance(item, Mapping) else str(item))
            elif stray := _apply_flagfile(flags, Word(str(item)), ()):
                raise _stray_error(flags, stray[0])


def spell_command(model: Path | None, flags: FlagRegistry) -> list[str]:
    """The words that repeat this run, with what flag files held. Values that are no text are only named."""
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
    for name, (path, _) in flags.outputs().items():
        if path.suffix in MODEL_SUFFIXES:
            return UsageError(f"no model given: --{name} took {path} as the file to write")
    return UsageError("no model given", "Usage: lar MODEL [flags]. See lar --help.")


def sole_model(flags: FlagRegistry, positional: Sequence[Word]) -> Path | None:
    if not positional:
        return None
    model = next((word for word in positional if word.text.endswith(MODEL_SUFFIXES)), positional[0])
    for word in positional:
        if word is not model:
            raise _stray_error(flags, word)
    return Path(os.path.expanduser(model.text))


def _apply_words(flags: FlagRegistry, words: Iterable[Word], open_files: tuple[Path, ...]) -> list[Word]:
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
            if flag.name != "flagfile":
                flags.assign(flag.name, value)
                continue
        except UsageError as error:
            raise UsageError(word.locate(error.message), *error.details) from error
        positional += _apply_flagfile(flags, word._replace(text=value), open_files)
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
            f"Write --{flag.name} {flag.metavar}, or --{flag.name}={following} if that is the value.",
        )
    return flag, pending.popleft().text


def _apply_flagfile(flags: FlagRegistry, name: Word, open_files: tuple[Path, ...]) -> list[Word]:
    path = (name.file.parent if name.file else Path()) / os.path.expanduser(name.text)
    identity = Path(os.path.realpath(path))
    if identity in open_files:
        raise UsageError(name.locate(f"the flag file {path} includes itself"))
    if len(flags.files) == MAX_FLAGFILES:
        raise UsageError(name.locate(f"more than {MAX_FLAGFILES} flag files are included"))
    flags.files.append(path)
    return _apply_words(flags, read_flagfile(path), (*open_files, identity))


def _stray_error(flags: FlagRegistry, word: Word) -> UsageError:
    advice = "lar takes one model. Quote a value that holds spaces, and repeat a flag for each of its values."
    if flag := flags.find(re.split("[=:]", word.text.lstrip("–—"))[0]):
        advice = f"Did you mean --{flag.name}, with two plain hyphens?"
    return UsageError(word.locate(f"stray argument {word.text!r}"), advice)
