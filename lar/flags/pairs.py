"""Flags of the form `name:value;name:value`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from lar import text
from lar.errors import UsageError
from lar.flags.registry import Flags


class _Named(Protocol):
    @property
    def name(self) -> str: ...


AnyPort = TypeVar("AnyPort", bound=_Named)

# A value runs up to the next semicolon that is not inside double quotes.
_VALUE = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^;])*')


class HeldItems(list[Any]):
    """What a NAME:SOURCE flag gets for an iterable in memory. Each item is a value, or a dict of them."""


def split_pairs(
    entries: Iterable[str | Mapping[Any, Any]], names: Collection[str]
) -> Iterator[tuple[str | None, Any]]:
    """Yield (name, value) for each pair in the values of a repeated flag.

    Names may hold colons and semicolons, so a pair starts with the longest of `names` that fits.
    Where none does, the name is None and the value is the whole text.
    """
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    prefix = re.compile(rf"\s*(?:({longest_first})\s*:(?!\\))?")  # C:\ starts a path.
    for entry in entries:
        if not isinstance(entry, str):
            yield from entry.items()
            continue
        position = 0
        while position < len(entry):
            name = prefix.match(entry, position)
            assert name
            value = _VALUE.match(entry, name.end())
            assert value
            if name[1] is not None or value[0].strip():
                yield name[1], value[0].strip()
            position = value.end() + 1


def port_pairs(
    flags: Flags, flag: str, declared: Sequence[AnyPort], noun: str
) -> Iterator[tuple[AnyPort, str]]:
    """Yield each pair of a flag about inputs or outputs, with its port. A sole one needs no name."""
    ports = {port.name: port for port in declared}
    for name, value in split_pairs(flags[flag], ports):
        value = str(value)
        if name is None and ":" in value:
            name = value.rpartition(":")[0]
        elif name is None and len(ports) == 1:
            name = declared[0].name
        known = f"The model's {noun}s: {text.listing(list(ports), 12) or 'none'}"
        if name is None:
            pair = text.shell_word(f"NAME:{value}")
            raise UsageError(f"--{flag}: say which {noun} {value} is for, as {pair}", known)
        if name not in ports:
            raise UsageError(
                f"--{flag}: the model has no {noun} {name!r}", known, *text.suggestion(name, ports)
            )
        yield ports[name], value
