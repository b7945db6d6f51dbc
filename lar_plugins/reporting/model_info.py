"""--model_info: what goes in and what comes out."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from lar import Flags, Iteration, ModelFacts, Option, Run, Signature, text
from lar.flags import Trait
from lar.tensors import Port, Value, describe_value

if TYPE_CHECKING:
    from lar.results.overview import Overview

TITLE = "Runtime Model Info"


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "model_info",
        "Show inputs and outputs, as declared and as run.",
        common=True,
        traits=Trait.DRIVER,
    )


def lar_create_option(flags: Flags) -> Option | None:
    return ModelInfo() if flags["model_info"] else None


def lar_page_overview(report: Mapping[str, Any]) -> "Overview | None":
    from lar.results.overview import Overview, SeenPort

    if not (info := report.get("model_info")):
        return None
    facts = {key: info[key] or None for key in ("producer", "opsets", "nodes", "parameters")}
    outputs = (port for port in info.get("actual", ()) if port["type"] == "OUTPUT")
    return Overview(
        model_facts=facts | {"file size": text.size(info["file_bytes"])},
        ports={("output", port["name"]): SeenPort(port["shape"]) for port in outputs},
        keys=["model_info"],
    )


class ModelInfo(Option):
    is_resumable = False

    # Before inputs are looked for: those who need this table most cannot supply them yet.
    def lar_after_load(self, run: Run) -> None:
        facts, signature = run.model.facts(), run.model.signature
        file_bytes = run.model.path.stat().st_size
        declared = describe_ports(signature, lambda _, port: port.shape)
        run.report["model_info"] = {
            **asdict(facts),
            "file_bytes": file_bytes,
            "overridable_initializers": [port.name for port in signature.defaults],
            "declared": declared,
        }
        run.console.show(*render_ports(declared, "declared shapes"))
        run.console.show(*render_facts(facts, file_bytes, signature))

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        if "actual" not in run.report["model_info"]:
            values = {"INPUT": iteration.inputs, "OUTPUT": iteration.outputs}
            actual = describe_ports(run.model.visible, lambda role, port: _shape(values[role], port))
            run.report["model_info"]["actual"] = actual

    def lar_after_run(self, run: Run) -> None:
        if actual := run.report.get("model_info", {}).get("actual"):
            run.console.show(*render_ports(actual, "real shapes, in the first iteration"))


def _shape(values: Mapping[str, Value], port: Port) -> tuple[int, ...] | str:
    value = values.get(port.name)
    return value.shape if isinstance(value, np.ndarray) else describe_value(value)


def describe_ports(signature: Signature, shape_of: Callable[[str, Port], Any]) -> list[dict[str, Any]]:
    return [
        {"type": role, "name": port.name, "shape": shape_of(role, port), "dtype": port.type_name}
        for role, ports in (("INPUT", signature.inputs), ("OUTPUT", signature.outputs))
        for port in ports
    ]


def render_ports(ports: list[dict[str, Any]], subtitle: str) -> list[str]:
    rows = [
        (port["type"], port["name"], shape if isinstance(shape, str) else text.shape(shape), port["dtype"])
        for port in ports
        for shape in [port["shape"]]
    ]
    return [f"{TITLE} ({subtitle})", *text.table([("type", "name", "shape", "dtype"), *rows])]


def render_facts(facts: ModelFacts, file_bytes: int, signature: Signature) -> list[str]:
    rows = [
        ("producer", facts.producer or "not stated"),
        ("opset", ", ".join(f"{domain} {version}" for domain, version in facts.opsets.items())),
        ("IR version", str(facts.ir_version or "")),
        ("nodes", f"{facts.nodes:,}"),
        ("parameters", f"{facts.parameters:,} ({text.size(facts.parameter_bytes)})"),
        ("file size", text.size(file_bytes)),
    ]
    if signature.defaults:
        rows.append(("overridable", text.listing([port.name for port in signature.defaults], 3)))
    return text.table(row for row in rows if row[1])
