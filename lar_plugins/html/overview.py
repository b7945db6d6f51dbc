"""What every page has: the verdict, the model, its inputs, the environment and the command."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lar import ExitCode, text
from lar.page import Block, Column, Facts, Section, Table

OWN_KEYS = ("schema", "exit_code", "error", "command", "findings", "notes", "inputs", "model_info")
"""Those that are shown without a section of their own."""


class Verdict(NamedTuple):
    tone: str
    word: str
    reason: str


def verdict(report: Mapping[str, Any]) -> Verdict:
    errors = [finding for finding in report["findings"] if finding["severity"] == "error"]
    warnings = len(report["findings"]) - len(errors)
    if report["exit_code"] == ExitCode.INTERRUPTED:
        return Verdict("warning", "Interrupted", "The results cover only a part of the run.")
    if "error" in report:
        return Verdict("error", "Did not finish", report["error"].partition("\n")[0])
    if errors:
        return Verdict("error", "Failed", f"{errors[0]['check']}: {errors[0]['message']}")
    if warnings:
        return Verdict("warning", "Ran", f"No check failed, with {text.count(warnings, 'warning')}.")
    return Verdict("fine", "Ran", "No check failed.")


def headlines(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    timing = report.get("timing", {})
    if timing.get("iterations"):
        yield text.duration(timing["median_ms"]), f"median of {text.count(timing['iterations'], 'run')}"
    if timing.get("runs_per_second"):
        yield text.rate(timing["runs_per_second"]), "runs a second"
    if timing.get("load_ms"):
        yield text.duration(timing["load_ms"]), "to load"
    if macs := report.get("benchmark", {}).get("macs"):
        yield text.magnitude(macs), "MACs a run"
    if sizes := report.get("history", {}).get("memory", {}).get("resident_bytes"):
        yield text.size(max(sizes)), "of memory at most"
    environment = report["environment"]
    yield (
        environment["device"],
        text.count(environment["threads"], "thread") if environment["threads"] else "",
    )


def sections(report: Mapping[str, Any]) -> Iterator[Section]:
    yield Section("model", "Model and inputs", list(_model(report)), rank=10)
    settings = {key.replace("_", " "): value for key, value in report["environment"].items() if value}
    yield Section("environment", "Environment", [Facts(settings)], rank=90)


def _model(report: Mapping[str, Any]) -> Iterator[Block]:
    model, info = report["model"], report.get("model_info")
    facts = {"path": model["path"], "flavour": model["flavour"]}
    if info:
        facts |= {key: info[key] or None for key in ("producer", "opsets", "nodes", "parameters")}
        facts["file size"] = text.size(info["file_bytes"])
    yield Facts(facts)
    given = {entry["name"]: entry for entry in report.get("inputs", {}).get("first_set", ())}
    made = {port["name"]: port for port in (info or {}).get("actual", ()) if port["type"] == "OUTPUT"}
    rows = [
        (role, port["name"], port["dtype"], text.shape(port["shape"]), seen.get("shape"), _source(seen))
        for role, known in (("input", given), ("output", made))
        for port in model[f"{role}s"]
        for seen in [known.get(port["name"], {})]
    ]
    shape = Column("in this run", lambda dims: dims if isinstance(dims, str) else text.shape(dims))
    yield Table(["role", "name", "type", "declared", shape, "values"], rows)
    yield from (f"Note: {note}" for note in report["notes"])


def _source(entry: Mapping[str, Any]) -> str | None:
    return f"generated: {entry['values']}" if entry.get("values") else entry.get("source")
