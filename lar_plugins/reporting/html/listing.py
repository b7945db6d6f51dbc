"""A section for results that no plugin has one for, so that the page leaves nothing out."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar.page import Block, Facts, Section, Table


def section(key: str, results: Any) -> Section:
    facts, tables = {}, list[Block]()
    for name, value in _leaves("", results if isinstance(results, Mapping) else {key: results}):
        if value and isinstance(value, list) and all(isinstance(row, Mapping) for row in value):
            columns = list(dict.fromkeys(column for row in value for column in row))
            rows = [[row.get(column) for column in columns] for row in value]
            tables.append(Table([_words(column) for column in columns], rows, name))
        elif value != []:
            facts[name] = value
    return Section(key, _words(key).capitalize(), [Facts(facts), *tables], rank=80)


def _leaves(prefix: str, results: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in results.items():
        name = prefix + _words(key)
        yield from _leaves(f"{name}: ", value) if isinstance(value, Mapping) else [(name, value)]


def _words(key: str) -> str:
    return key.replace("_", " ")
