"""--model_info: what goes in and what comes out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from lar import Flags, Iteration, Option, Result, Run, Signature, text
from lar.flags import Trait
from lar.results import Facts, Figure, Table
from lar.results.cells import spell_shape
from lar.tensors import Port, Value, describe_value

TITLE = "Runtime Model Info"


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "model_info",
        "Show inputs and outputs, as declared and as run.",
        traits=Trait.DRIVER,
    )


def lar_create_option(flags: Flags) -> Option | None:
    return ModelInfo() if flags["model_info"] else None


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "model_info" in report:
        yield describe(report["model_info"])


class ModelInfo(Option):
    is_resumable = False

    # Before inputs are looked for: those who need this table most cannot supply them yet.
    def lar_after_load(self, run: Run) -> None:
        facts, signature = run.model.facts(), run.model.signature
        file_bytes = run.model.path.stat().st_size
        declared = describe_ports(signature, lambda _, port: port.shape)
        data = {
            **asdict(facts),
            "file_bytes": file_bytes,
            "overridable_initializers": [port.name for port in signature.defaults],
            "declared": declared,
        }
        run.add_result(describe(data))

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        if "actual" not in run.report["model_info"]:
            values = {"INPUT": iteration.inputs, "OUTPUT": iteration.outputs}
            actual = describe_ports(run.model.visible, lambda role, port: _shape(values[role], port))
            run.report["model_info"]["actual"] = actual

    def lar_add_results(self, run: Run) -> None:
        if actual := run.report.get("model_info", {}).get("actual"):
            table = _tabulate(actual, "real shapes, in the first iteration")
            run.add_result(Result("model_info", "Real shapes", "", [table], rank=11))


def _shape(values: Mapping[str, Value], port: Port) -> tuple[int, ...] | str:
    value = values.get(port.name)
    return value.shape if isinstance(value, np.ndarray) else describe_value(value)


def describe_ports(signature: Signature, shape_of: Callable[[str, Port], Any]) -> list[dict[str, Any]]:
    return [
        {"type": role, "name": port.name, "shape": shape_of(role, port), "dtype": port.type_name}
        for role, ports in (("INPUT", signature.inputs), ("OUTPUT", signature.outputs))
        for port in ports
    ]


def describe(data: Mapping[str, Any]) -> Result:
    """Return the Result of what the model's file declares."""
    parameters = f"{data['parameters']:,} ({text.size(data['parameter_bytes'])})"
    facts = {
        "producer": data["producer"] or "not stated",
        "opset": ", ".join(f"{domain} {version}" for domain, version in data["opsets"].items()) or None,
        "IR version": data["ir_version"] or None,
        "nodes": data["nodes"],
        "parameters": Figure(data["parameters"], parameters),
        "file size": Figure(data["file_bytes"], text.size(data["file_bytes"])),
        "overridable": text.listing(data["overridable_initializers"], 3) or None,
    }
    blocks = _tabulate(data["declared"], "declared shapes"), Facts(facts)
    return Result("model_info", "The model's file", "", blocks, data=data, rank=11)


def _tabulate(ports: list[dict[str, Any]], subtitle: str) -> Table:
    rows = [(port["type"], port["name"], spell_shape(port["shape"]), port["dtype"]) for port in ports]
    return Table(["type", "name", "shape", "dtype"], rows, f"{TITLE} ({subtitle})", brief=len(rows))
