"""Gathering what --input gives into input sets."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lar import Run, UsageError, text
from lar.flags import split_pairs
from lar.tensors import Port, Value, conform, read_values

InputSet = dict[str, Value]


def named_files(entries: Sequence[Any]) -> Iterator[Path]:
    """Whatever may be a file in --input, before the model has said where the names end."""
    for entry in entries:
        for source in entry.split(";") if isinstance(entry, str) else entry.values():
            if isinstance(source, str | os.PathLike):
                parts = os.fspath(source).split(":")
                tails = (os.path.expanduser(":".join(parts[start:]).strip()) for start in range(len(parts)))
                yield from (Path(tail) for tail in tails if os.path.isfile(tail))


def read_sets(run: Run, ports: Mapping[str, Port]) -> tuple[list[InputSet], dict[str, str]]:
    """Return the input sets, and where each input came from.

    Files and folders that each give the same inputs are alternatives: each is a set of its own.
    Whatever else is given goes into every set.
    """
    required = [port.name for port in run.model.signature.inputs]
    noted: set[str] = set()

    def note(line: str) -> None:
        if line not in noted:
            noted.add(line)
            run.note(line)

    groups: dict[frozenset[str], list[InputSet]] = {}
    origins: dict[str, list[str]] = {}
    for name, source in split_pairs(run.flags["input"], ports):
        if name is not None and name not in ports:
            known = f"The model's inputs: {text.listing(required, 12)}"
            raise UsageError(f"the model has no input {name!r}", known, *text.suggestion(name, ports))
        if isinstance(source, str | os.PathLike):
            origin = os.fspath(source)
            sets = read_values(origin, name, ports, required, note)
        else:
            assert name is not None
            origin = "the given value"
            sets = [{name: conform(source, ports[name], origin, note)}]
        names = frozenset(key for values in sets for key in values)
        is_alternative = name is None and names in groups
        for key in names:
            if key in origins and not is_alternative:
                raise UsageError(
                    f"{key} is given twice: by {origins[key][0]} and by {origin}",
                    "For several input sets, give a file or a folder for each, without a name.",
                )
            origins.setdefault(key, []).append(origin)
        groups.setdefault(names, []).extend(sets)

    count = max(map(len, groups.values()), default=1)
    if any(len(sets) not in (1, count) for sets in groups.values()):
        sizes = (f"{len(sets)} for {text.listing(sorted(names))}" for names, sets in groups.items())
        raise UsageError(f"the numbers of input sets differ: {'; '.join(sizes)}")
    merged = [
        {key: value for sets in groups.values() for key, value in sets[index % len(sets)].items()}
        for index in range(count)
    ]
    return merged, {key: text.listing(sources, 3) for key, sources in origins.items()}
