"""Turning the keywords of `lar.run` into the values of flags.

What a keyword takes beside text goes by its flag's metavar, so a third party's flag can take the same.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from itertools import islice
from numbers import Number
from typing import Any

import numpy as np

from lar import text
from lar.api.scratch import Scratch, is_model
from lar.errors import UsageError
from lar.flags.arguments import Arguments
from lar.flags.flagfile import Word
from lar.flags.pairs import HeldItems
from lar.flags.registry import Declaration, FlagRegistry
from lar.flags.values import setting

REFERENCE, DATA = "REF", "NAME:SOURCE"
PATHS = ("FILE", "DIR", "PATH")
WITHOUT_PAIRS = ("TEXT", "A,B,...")
MAX_ITEMS, MAX_BYTES = 10**6, 4 * 10**9
"""An iterable that goes on beyond either is taken to be endless."""

_PLAIN = (str, os.PathLike, Number, np.generic, Enum)
Entry = str | Mapping[Any, Any]


def wrong_type(keyword: str, value: object, wanted: str) -> UsageError:
    return UsageError(f"{keyword} takes {wanted}, not a value of type {type(value).__name__}")


class Keywords(Arguments):
    """The arguments of a call. A flag file comes first, so that the other keywords override it."""

    def __init__(self, keywords: Mapping[str, Any], scratch: Scratch, model: object) -> None:
        """`model` is one that has no path."""
        self._keywords = {name: value for name, value in keywords.items() if value is not None}
        self._scratch, self._model = scratch, model
        super().__init__(f"--flagfile={name}" for name in self._texts("flagfile"))

    def values_of(self, name: str) -> list[str]:
        return [*super().values_of(name), *self._texts(name)]

    def apply(self, flags: FlagRegistry) -> list[Word]:
        positional = super().apply(flags)
        # Data comes last, as the other flags say how much of it is needed.
        for name in sorted(self._keywords, key=lambda name: flags.require(name).metavar == DATA):
            flag, given = flags.require(name), self._keywords[name]
            if flag.metavar == DATA:
                entries = _data_entries(name, given, _items_needed(flags) if self._is_fed(name) else None)
            elif flag.metavar == REFERENCE and is_model(given):
                entries = [str(self._scratch.save(name, given))]
            else:
                entries = list(_entries(name, given, flag))
            for entry in entries if name != "flagfile" else ():
                flags.assign(flag.name, entry)
        if self._model is None:
            return positional
        if not is_model(self._model):
            raise wrong_type("model", self._model, "a path, a ModelProto or bytes")
        is_told = bool(flags.get("model_data_file") or flags.get("binaries"))
        return [
            Word(str(self._scratch.save("model", self._model, has_weights_elsewhere=is_told))),
            *positional,
        ]

    def _is_fed(self, name: str) -> bool:
        """Return whether a keyword's items go with a feed. Input sets are all checked, whatever `iter` is."""
        return name != "input" and "feed" in self._keywords

    def _words(self) -> list[str]:
        items = (item for given in self._keywords.values() for item in _each(given))
        values = (each for item in items for each in (item.values() if isinstance(item, Mapping) else [item]))
        return [
            *super()._words(),
            *(os.fsdecode(each) for each in values if isinstance(each, str | os.PathLike)),
        ]

    def _texts(self, name: str) -> list[str]:
        """Return a keyword's text before the flags are known. `apply` refuses any other value."""
        return [
            os.fsdecode(item)
            for item in _each(self._keywords.get(name))
            if isinstance(item, str | os.PathLike)
        ]


def _each(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | range) else [given]


def _entries(name: str, given: Any, flag: Declaration) -> Iterator[Entry]:
    """Yield what the command line would have for a keyword, but that pairs stay in their dict."""
    if not flag.repeat:
        parts = given.tolist() if isinstance(given, np.ndarray) and given.ndim < 2 else given
        yield ",".join(_as_text(name, part, flag) for part in _each(parts))
        return
    for item in _each(given):
        if isinstance(item, Mapping) and flag.parse is setting:
            yield from (f"{key}={_as_text(name, value, flag)}" for key, value in item.items())
        elif isinstance(item, Mapping) and flag.parse is str and flag.metavar not in WITHOUT_PAIRS:
            for value in item.values() if flag.metavar in PATHS else ():
                _as_text(name, value, flag)
            yield _checked_names(name, item)
        else:
            yield _as_text(name, item, flag)


def _as_text(name: str, value: Any, flag: Declaration) -> str:
    if flag.metavar in (*PATHS, REFERENCE) and not isinstance(value, str | os.PathLike):
        wanted = "a path" if flag.metavar in PATHS else "text, a path, a ModelProto or bytes"
        raise wrong_type(name, value, wanted)
    if not isinstance(value, _PLAIN) and not (flag.repeat and isinstance(value, list | tuple)):
        raise wrong_type(name, value, f"text or numbers for {flag.metavar}" if flag.metavar else "a bool")
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def _checked_names(name: str, pairs: Mapping[Any, Any]) -> Mapping[Any, Any]:
    for key in pairs:
        if not isinstance(key, str | None):
            raise wrong_type(name, key, "names as its keys")
    return pairs


def _items_needed(flags: FlagRegistry) -> int | None:
    """Return the most items to read, or None for all.

    That is one batch more than the run can use, so that the checks know that they have not seen all.
    """
    iterations: int | None = flags.get("iter")
    return iterations and (iterations + 1) * (flags.get("batch_size") or 1)


def _data_entries(name: str, given: Any, most: int | None) -> list[Entry]:
    """Return the entries of a flag such as --input: text and dicts, in which None stands for no name."""
    is_listed = isinstance(given, list | tuple)
    values = _read(name, given, most) if _is_stream(given) else _each(given)
    # A check with nothing to check would pass. Only a model's inputs may be none at all.
    if not values or (name in ("expect", "feed") and any(isinstance(v, Mapping) and not v for v in values)):
        raise UsageError(f"{name} is empty", "Leave it out, or give None.")
    entries: list[Entry] = []
    items = HeldItems()
    for value in values:
        if isinstance(value, str | os.PathLike) or (isinstance(value, Number) and not is_listed):
            entries.append(os.fsdecode(value) if isinstance(value, os.PathLike) else str(value))
        elif isinstance(value, Mapping):
            pairs = {key: _value(name, each, most) for key, each in _checked_names(name, value).items()}
            (entries if None in pairs else items).append(pairs)
        elif _is_array(value) or isinstance(value, list | tuple | Number):
            items.append(_value(name, value, most))
        else:
            raise wrong_type(name, value, "paths, arrays, dicts of arrays, or an iterable of those")
    if not _is_stream(given) and _are_parts(items):
        return [*entries, *items]
    return [*entries, {None: items if is_listed or _is_stream(given) else items[0]}] if items else entries


def _are_parts(items: HeldItems) -> bool:
    """Return whether these are dicts that share no name. They then add up, as the repeats of a flag do."""
    if not all(isinstance(item, Mapping) for item in items):
        return False
    return len({key for item in items for key in item}) == sum(map(len, items))


def _value(name: str, value: Any, most: int | None) -> Any:
    """Return one name's value. It is `HeldItems` if its items do not stack into an array."""
    if _is_stream(value):
        return HeldItems(_value(name, item, most) for item in _read(name, value, most))
    if isinstance(value, list | tuple) and _is_ragged(value):
        return HeldItems(value)
    if _is_array(value) and not isinstance(value, np.generic):
        try:
            return np.asarray(value)
        except (RuntimeError, TypeError, ValueError) as error:
            raise UsageError(f"{name}: numpy cannot read this {type(value).__name__}: {error}") from error
    return value


def _is_array(value: object) -> bool:
    return hasattr(value, "__array__")


def _is_stream(value: object) -> bool:
    """Return whether a value is an iterable that has to be read, such as a generator or a data loader."""
    is_held = isinstance(value, str | list | tuple | Mapping | set | frozenset) or _is_array(value)
    return isinstance(value, Iterable) and not is_held and not is_model(value)


def _is_ragged(values: Iterable[Any]) -> bool:
    try:
        return len(set(map(np.shape, values))) > 1
    except ValueError:
        return True


def _read(name: str, stream: Iterable[Any], most: int | None) -> list[Any]:
    """Return copies of a stream's first items, as it may fill one buffer again and again."""
    items, size = [], 0
    for item in islice(stream, most):
        items.append(item := _copied(name, item))
        parts = item.values() if isinstance(item, Mapping) else _each(item)
        size += sum(getattr(part, "nbytes", 0) for part in parts)
        if size > MAX_BYTES or len(items) > (most or MAX_ITEMS):
            raise UsageError(
                f"{name} goes on after {text.count(len(items), 'item')} of {text.size(size)} in all",
                "lar holds an iterable in memory. Give iter to read less of it, or give files.",
            )
    if not items:
        raise UsageError(f"{name} is empty", "A generator can be read only once.")
    return items


def _copied(name: str, item: Any) -> Any:
    if isinstance(item, Mapping):
        return {key: _copied(name, value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_copied(name, value) for value in item]
    return _value(name, item, None).copy() if _is_array(item) else item
