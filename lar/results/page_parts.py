"""Turning what the terminal says of a result into blocks of the page, so that both say the same."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lar.results.blocks import Facts
from lar.results.coverage import Coverage
from lar.tensors import Tolerance


class VerdictLine(str):
    """A section's verdict, in the terminal's words. The page repeats it on its first screen."""


def sentences(lines: Iterable[str]) -> Iterator[str]:
    """Yield the terminal's indented remarks as paragraphs."""
    for line in filter(None, map(str.strip, lines)):
        yield line[0].upper() + line[1:] + "." * (line[-1] not in ".:")


def facts_of(rows: Iterable[tuple[str, str]], title: str = "") -> Facts:
    """A row without a label goes on from the one before, as in `text.labelled`."""
    values: dict[str, str] = {}
    for label, words in rows:
        name = label.strip() or next(reversed(values), "")
        values[name] = f"{values[name]}; {words}" if name in values else words
    return Facts(values, title)


def coverage_of(report: Mapping[str, Any], check: str) -> Coverage:
    """A report of the first release has no coverage, and is taken as whole."""
    results = report[check]
    sets = results.get("sets", 1)
    stored = results.get("coverage") or {"items_checked": results.get("sets_checked", sets), "items": sets}
    skipped = sum(
        found.get("skipped", 0)
        for found in report["findings"]
        if found["check"] == check and found.get("gap")
    )
    noun = "item" if "feed" in report else "input set"
    return Coverage(stored["items_checked"], stored["items"], noun, skipped, stored.get("gaps", ()))


def first_error(report: Mapping[str, Any], check: str) -> Mapping[str, Any] | None:
    """Return a check's first finding that is an error, if it has one."""
    return next((f for f in report["findings"] if (f["check"], f["severity"]) == (check, "error")), None)


def tolerance_of(results: Mapping[str, Any]) -> str:
    return str(
        Tolerance(**{key: float(results[key]) for key in ("maxerr", "rtol", "atol") if key in results})
    )
