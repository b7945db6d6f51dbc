"""Gathering the values of a flag such as --input into sets."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lar import text
from lar.errors import UsageError
from lar.flags.pairs import HeldItems, split_pairs
from lar.tensors.read import Reader

Entries = Sequence[str | Mapping[str, Any]]


def named_paths(entries: Entries) -> Iterator[Path]:
    """Yield whatever may be a file or a folder in the flag, before the model has said where the names end."""
    for entry in entries:
        for source in entry.split(";") if isinstance(entry, str) else entry.values():
            if isinstance(source, str | os.PathLike):
                parts = os.fspath(source).split(":")
                tails = (os.path.expanduser(":".join(parts[start:]).strip()) for start in range(len(parts)))
                yield from (Path(tail) for tail in tails if os.path.exists(tail))


def read_sets(entries: Entries, reader: Reader) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Return the sets, and where each name's values came from.

    Files and folders that each give the same names are alternatives: each is a set of its own.
    Whatever else is given goes into every set.
    """
    groups: dict[frozenset[str], list[dict[str, Any]]] = {}
    origins: dict[str, list[str]] = {}
    for name, source in split_pairs(entries, reader.ports):
        if name is not None and name not in reader.ports:
            raise reader.unknown(name, "")
        if isinstance(source, str | os.PathLike):
            origin = os.fspath(source)
            sets = reader.read(origin, name)
        elif name is None:
            origin, items = "the given value", source if isinstance(source, HeldItems) else [source]
            sets = [reader.fit_item(item, None, f"the given set {n}") for n, item in enumerate(items)]
        else:
            origin = "the given value"
            sets = [{name: reader.fit(source, reader.ports[name], origin)}]
        names = frozenset(key for values in sets for key in values)
        is_alternative = name is None and names in groups
        for key in names:
            if key in origins and not is_alternative:
                raise UsageError(
                    f"{key} is given twice: by {origins[key][0]} and by {origin}",
                    f"For several {reader.noun} sets, give a file or a folder for each, without a name.",
                )
            origins.setdefault(key, []).append(origin)
        groups.setdefault(names, []).extend(sets)

    count = max(map(len, groups.values()), default=1)
    if any(len(sets) not in (1, count) for sets in groups.values()):
        sizes = (f"{len(sets)} for {text.listing(sorted(names))}" for names, sets in groups.items())
        raise UsageError(f"the numbers of {reader.noun} sets differ: {'; '.join(sizes)}")
    merged = [
        {key: value for sets in groups.values() for key, value in sets[index % len(sets)].items()}
        for index in range(count)
    ]
    return merged, {key: text.listing(sources, 3) for key, sources in origins.items()}
