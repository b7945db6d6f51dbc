"""Results that one plugin makes and another shows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Headline(NamedTuple):
    """A figure for the top of the page. Those of a lower rank come first."""

    rank: int
    figure: str
    caption: str


class SeenPort(NamedTuple):
    """An input or an output as it was in the run."""

    shape: Sequence[int] | str | None = None
    source: str | None = None


class Overview(NamedTuple):
    """What a plugin adds to the parts of the page that every page has."""

    headlines: Sequence[Headline] = ()
    model_facts: Mapping[str, Any] = {}
    ports: Mapping[tuple[str, str], SeenPort] = {}
    """The ports, by their role (`input` or `output`) and their name."""
    keys: Sequence[str] = ()
    """The keys of the report that need no section of their own, as this shows them."""


def seen_inputs(report: Mapping[str, Any]) -> dict[str, SeenPort]:
    """Return the first input set of a report, by name."""
    return {
        entry["name"]: SeenPort(
            entry["shape"], f"generated: {entry['values']}" if entry.get("values") else entry.get("source")
        )
        for entry in report.get("inputs", {}).get("first_set", ())
    }
