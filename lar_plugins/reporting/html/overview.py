"""What every page has: the verdict, the model, its inputs, the environment and the command."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lar import ExitCode, text
from lar.page import Block, Column, Facts, Section, Table
from lar.shared.results import Overview, SeenPort

OWN_KEYS = ("schema", "exit_code", "error", "command", "findings", "notes")
"""Those that are shown without a section of their own."""


class PageVerdict(NamedTuple):
    tone: str
    word: str
    reason: str


def verdict(report: Mapping[str, Any]) -> PageVerdict:
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    warnings = len(report["findings"]) - len(errors)
    if report["exit_code"] == ExitCode.INTERRUPTED:
        return PageVerdict("warning", "Interrupted", "The results cover only a part of the run.")
    if "error" in report:
        return PageVerdict("error", "Did not finish", report["error"].partition("\n")[0])
    if errors:
        return PageVerdict("error", "Failed", f"{errors[0]['check']}: {errors[0]['message']}")
    if warnings:
        return PageVerdict("warning", "Ran", f"No check failed, with {text.count(warnings, 'warning')}.")
    return PageVerdict("fine", "Ran", "No check failed.")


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
        (role, port["name"], port["dtype"], text.shape(port["shape"]), *seen[role, port["name"]])
        for role in ("input", "output")
        for port in model[f"{role}s"]
    ]
    shape = Column("in this run", lambda dims: dims if isinstance(dims, str) else text.shape(dims))
    yield Table(["role", "name", "type", "declared", shape, "values"], rows)
    yield from (f"Note: {note}" for note in report["notes"])
