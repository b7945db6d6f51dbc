"""What every page has: the date, the model, its inputs, the environment and the command."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from lar import text
from lar.page import Block, Column, Facts, Section, Table
from lar.results.overview import Overview, SeenPort

OWN_KEYS = ("schema", "exit_code", "error", "command", "findings", "notes", "results")
"""The report's keys that are shown without a section of their own."""


def date(report: Mapping[str, Any]) -> str:
    started = report.get("history", {}).get("started")
    return datetime.fromisoformat(started).strftime("%Y-%m-%d %H:%M %Z") if started else ""


def headlines(report: Mapping[str, Any], parts: Sequence[Overview]) -> Iterator[tuple[str, str]]:
    given = sorted((line for part in parts for line in part.headlines), key=lambda line: line.rank)
    yield from ((line.figure, line.caption) for line in given)
    threads = report["environment"]["threads"]
    yield report["environment"]["device"], text.count(threads, "thread") if threads else ""


def sections(report: Mapping[str, Any], parts: Sequence[Overview]) -> Iterator[Section]:
    yield Section("model", "Model and inputs", list(_model(report, parts)), rank=10)
    settings = {key.replace("_", " "): value for key, value in report["environment"].items() if value}
    yield Section("environment", "Environment", [Facts(settings)], rank=90)


def _model(report: Mapping[str, Any], parts: Sequence[Overview]) -> Iterator[Block]:
    model = report["model"]
    facts = {"path": model["path"], "flavour": model["flavour"], "rewritten by": model.get("passes")}
    yield Facts(facts | {name: fact for part in parts for name, fact in part.model_facts.items()})

    seen = defaultdict(SeenPort, {place: port for part in parts for place, port in part.ports.items()})
    rows = [
        (port["name"], role, port["dtype"], text.shape(port["shape"]), *seen[role, port["name"]])
        for role in ("input", "output")
        for port in model[f"{role}s"]
    ]
    shape = Column("in this run", lambda dims: dims if isinstance(dims, str) else text.shape(dims))
    yield Table(["name", "role", "type", "declared", shape, "values"], rows)
    yield from (f"Note: {note}" for note in report["notes"])
