"""Flags of the form `name:value;name:value`."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

# A value runs up to the next semicolon that is not inside double quotes.
_VALUE = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^;])*')


def split_pairs(
    entries: Iterable[str | Mapping[str, Any]], names: Collection[str]
) -> Iterator[tuple[str | None, Any]]:
    """Yield (name, value) for each pair in the values of a repeated flag.

    Names may hold colons and semicolons, so a pair starts with the longest of `names` that fits.
    Where none does, the name is None and the value is the whole text.
    """
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    prefix = re.compile(rf"\s*(?:({longest_first})\s*:)?")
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
