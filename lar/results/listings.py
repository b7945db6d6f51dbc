"""What every document has beside the run's own Results: the model, the environment, and unshown data."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import text
from lar.results.blocks import Block, Facts, Figure, Table
from lar.results.cells import spell_shape
from lar.results.result import Result, Verdict

Entry = Mapping[str, Any]


def describe_model(report: Entry) -> Result:
    """Return the model with its inputs and outputs, as they were declared and as they were in the run."""
    model, info = report["model"], report.get("model_info", {})
    facts = {
        "path": model["path"] or None,
        "flavour": model["flavour"] or None,
        "rewritten by": model.get("passes"),
    }
    outputs = (port for port in info.get("actual", ()) if port["type"] == "OUTPUT")
    seen: dict[tuple[str, str], tuple[str, str | None]]
    seen = {("output", port["name"]): (spell_shape(port["shape"]), None) for port in outputs}
    for entry in report.get("inputs", {}).get("first_set", ()):
        source = f"generated: {entry['values']}" if entry.get("values") else entry.get("source")
        seen["input", entry["name"]] = spell_shape(entry["shape"]), source
    rows = [
        (
            port["name"],
            role,
            port["dtype"],
            text.shape(port["shape"]),
            *seen.get((role, port["name"]), (None, None)),
        )
        for role in ("input", "output")
        for port in model[f"{role}s"]
    ]
    ports = Table(["name", "role", "type", "declared", "in this run", "values"], rows)
    notes = (f"Note: {note}" for note in report["notes"])
    details: list[Block] = [Facts(facts), ports, *notes] if model["path"] else []
    return Result("model", "Model and inputs", "", details=details, also_shows=["inputs"], rank=10)


def describe_environment(report: Entry) -> Result:
    environment, sizes = (
        report["environment"],
        report.get("history", {}).get("memory", {}).get("resident_bytes"),
    )
    threads = text.count(environment["threads"], "thread") if environment["threads"] else ""
    highlights = (
        {"of memory, in the largest sample": Figure(max(sizes), text.size(max(sizes)))} if sizes else {}
    )
    highlights |= {threads: environment["device"]} if environment["device"] else {}
    facts = Facts({_words(key): value for key, value in environment.items() if value})
    return Result(
        "environment",
        "Environment",
        "",
        details=[facts] if facts.values else [],
        highlights=highlights,
        rank=90,
    )


def list_data(key: str, data: Any) -> Result:
    """Return a listing of data that no Result shows. If that has `passed`, it is a check's."""
    facts, tables = {}, list[Block]()
    for name, value in _leaves("", data if isinstance(data, Mapping) else {key: data}):
        if value and isinstance(value, list) and all(isinstance(row, Mapping) for row in value):
            columns = list(dict.fromkeys(column for row in value for column in row))
            rows = [[row.get(column) for column in columns] for row in value]
            tables.append(Table([_words(column) for column in columns], rows, name))
        elif value != []:
            facts[name] = value
    verdict = None
    if isinstance(data, Mapping) and "passed" in data:
        passed = data["passed"]
        verdict = Verdict.UNDECIDED if passed is None else Verdict.PASSED if passed else Verdict.FAILED
    return Result(
        key, _words(key).capitalize(), "", details=[Facts(facts), *tables], verdict=verdict, rank=80
    )


def _leaves(prefix: str, data: Entry) -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        name = prefix + _words(key)
        yield from _leaves(f"{name}: ", value) if isinstance(value, Mapping) else [(name, value)]


def _words(key: str) -> str:
    return key.replace("_", " ")
