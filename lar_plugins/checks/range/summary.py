"""What the range check has seen over the whole run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lar import text
from lar.graph import Graph, Tensor, Watch
from lar.shared.results import TensorRemark
from lar_plugins.checks.range.extent import Extent

LARGEST_SHOWN = 3


@dataclass
class RangeTotals:
    graph: Graph
    limit: float
    which_graph: str
    watch: Watch
    ignored: set[Tensor]
    stored: dict[Tensor, Extent] = field(default_factory=dict)
    """Weights and constants."""
    measured: dict[Tensor, Extent] = field(default_factory=dict)
    """Inputs and computed tensors."""
    latest: Mapping[Tensor, Extent] = field(default_factory=dict)
    """The same in the last pass alone, which is what a finding is about."""
    passes: int = 0
    offenders: set[str] = field(default_factory=set)
    """Their keys."""

    def add_pass(self, extents: Mapping[Tensor, Extent]) -> None:
        self.passes, self.latest = self.passes + 1, extents
        for tensor, extent in extents.items():
            known = self.measured.get(tensor)
            self.measured[tensor] = extent if known is None else known.union(extent)

    def state(self) -> dict[str, Any]:
        ends = np.array(list(self.measured.values()), np.float64)
        keys = [tensor.key for tensor in self.measured]
        return {"tensors": keys, "extents": ends, "passes": self.passes, "offenders": sorted(self.offenders)}

    def merge(self, state: Mapping[str, Any]) -> None:
        pairs = zip(state["tensors"], state["extents"].tolist(), strict=True)
        # The engine may name a few tensors of the optimised graph otherwise on another machine.
        self.add_pass(
            {self.graph.tensors[key]: Extent(*ends) for key, ends in pairs if key in self.graph.tensors}
        )
        self.passes += state["passes"] - 1
        self.offenders.update(state["offenders"])

    def is_stored_offender(self, tensor: Tensor) -> bool:
        return tensor in self.stored and not self.stored[tensor].within(self.limit)

    def remarks(self) -> dict[Tensor, TensorRemark]:
        def ends(extent: Extent) -> str:
            return " to ".join(dict.fromkeys(f"{end:.5g}" for end in extent)).replace("nan", "NaN")

        return {
            tensor: TensorRemark(tensor in self.ignored or extent.within(self.limit), ends(extent))
            for tensor, extent in self.measured.items()
            if not extent.is_empty
        }

    def as_json(self) -> dict[str, Any]:
        def entries(extents: Mapping[Tensor, Extent]) -> list[dict[str, Any]]:
            return [
                {
                    **identify(tensor),
                    "kind": "input" if tensor in self.measured and not tensor.producer else tensor.kind,
                    "dtype": tensor.type and tensor.type.type_name,
                    **extents[tensor].as_json(),
                    "ignored": tensor in self.ignored,
                }
                for tensor in self.graph.tensors.values()
                if tensor in extents
            ]

        idle = self.watch.tensors - self.measured.keys() if self.passes else set()
        return {
            "limit": self.limit,
            "graph": self.which_graph,
            "passes": self.passes,
            "checked": len(self.measured.keys() - self.ignored),
            "ignored": len(self.measured.keys() & self.ignored),
            "out_of_range": len(self.offenders),
            "skipped": [{**identify(tensor), "reason": why} for tensor, why in self.watch.skipped.items()],
            "not_run": [identify(tensor) for tensor in self.graph.tensors.values() if tensor in idle],
            "tensors": entries(self.measured),
            "constants": entries(self.stored),
        }


def holds_floats(tensor: Tensor) -> bool:
    """Sequences, maps and optionals of floats count too."""
    return bool(tensor.type and tensor.type.dtype and tensor.type.dtype.kind == "float")


def identify(tensor: Tensor) -> dict[str, Any]:
    node = tensor.producer
    return {
        "name": tensor.name,
        "node": node and node.name,
        "op_type": node and node.op_type,
        "scope": tensor.place(),
    }


def describe_limit(limit: float) -> str:
    """What a healthy tensor is."""
    if math.isinf(limit):
        return "finite"
    return f"within ±{limit:.3g}" if float(f"{limit:.3g}") == limit else f"within ±{limit:.15g}"


def render(section: Mapping[str, Any]) -> list[str]:
    if not section["passes"]:
        return ["range: nothing was checked before the run stopped"]
    checked, wrong = section["checked"], section["out_of_range"]
    healthy = describe_limit(section["limit"])
    tensors = text.count(checked, "tensor") + (
        " of the optimised graph" if section["graph"] == "optimized" else ""
    )
    if wrong:
        verdict = f"range: FAILED, {wrong:,} of {tensors} not {healthy}"
    elif checked:
        verdict = f"range: passed, {tensors} {healthy}"
    else:
        verdict = "range: no float tensor was checked"
    coverage = [
        f"{checked:,} checked in {text.count(section['passes'], 'pass', 'passes')}",
        f"{len(section['skipped']):,} skipped",
    ]
    if section["ignored"]:
        coverage.append(f"{section['ignored']:,} ignored")
    if section["not_run"]:
        coverage.append(f"{len(section['not_run']):,} in subgraphs that did not run")
    lines = [verdict, f"  {', '.join(coverage)}"]
    return lines if wrong else [*lines, *_render_largest(section["tensors"])]


def _render_largest(tensors: list[dict[str, Any]]) -> list[str]:
    sized = [
        (max(abs(t["min"]), abs(t["max"])), t) for t in tensors if t["min"] is not None and not t["ignored"]
    ]
    sized.sort(key=lambda pair: -pair[0])
    rows = [
        (text.number(size), tensor["name"], tensor["op_type"] or "input")
        for size, tensor in sized[:LARGEST_SHOWN]
    ]
    return text.table([("max |x|", "largest tensors", "type"), *rows], right=[0]) if rows else []
