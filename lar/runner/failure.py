"""What lar has found out about an error of the engine's."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from lar import text
from lar.errors import EngineError
from lar.graph import modules
from lar.tensors import Value, describe_value

if TYPE_CHECKING:
    from lar.graph import Node, Tensor

MAX_VALUES_SHOWN = 8
MAX_INPUTS_SHOWN = 12

KERNEL_LINE = re.compile(r"Non-zero status code returned while running .* node\. Name:'")


def engine_reason(error: EngineError) -> list[str]:
    """Return the engine's own words, without its names for kernels."""
    return [line for line in error._lines if not KERNEL_LINE.match(line)]


@dataclass
class EngineFailure:
    stage: Literal["load", "run"]
    reason: Sequence[str]
    """The engine's words, without its names for kernels."""
    inputs: Mapping[str, Value] | None
    """The model's, if they are known."""
    node: Node | None = None
    fused: Sequence[Node] = ()
    """The other nodes of the kernel that failed."""
    trips: tuple[int, ...] = ()
    values: Mapping[Tensor, Value] = field(default_factory=dict)
    """What the node was given, but for weights and constants."""
    working_level: str | None = None
    """If only the optimiser fails, the highest --opt_level at which the model works."""
    headline: Sequence[str] = ()
    """The engine's line on the node, if that has the user's name for it."""

    def lines(self) -> list[str]:
        lines = [*self.headline, *self.reason]
        if node := self.node:
            where = "".join(f", in the {place}" for place in reversed(node.place(self.trips)))
            fused = f", fused with {text.listing([n.name for n in self.fused])}" if self.fused else ""
            lines.append(f"The node is {node.name} ({node.op_type}){fused}{where}.")
            if known := dict(modules.rows(node.module)):
                lines.append(f"It is from the module {', at '.join(known.values())}.")
            rows = [(each["name"], _in_words(each)) for each in self._describe_inputs()]
            if rows:
                lines[-1] += " Its inputs:"
            lines += text.table(rows[:MAX_INPUTS_SHOWN])
            if len(rows) > MAX_INPUTS_SHOWN:
                lines.append(f"  and {len(rows) - MAX_INPUTS_SHOWN:,} more")
        if self.working_level:
            verb = "loads" if self.stage == "load" else "runs on the same inputs"
            lines.append(
                f"Only onnxruntime's optimiser fails: the model {verb} with --opt_level {self.working_level}."
            )
        return lines

    def as_json(self) -> dict[str, Any]:
        node = self.node
        return {
            "stage": self.stage,
            "reason": "\n".join(self.reason),
            "node": node and node.name,
            "op_type": node and node.op_type,
            **modules.as_json(node.module if node else None),
            "fused_with": [other.name for other in self.fused],
            "scope": node.place(self.trips) if node else [],
            "trips": self.trips,
            "inputs": self._describe_inputs(),
            "working_opt_level": self.working_level,
        }

    def _describe_inputs(self) -> list[dict[str, Any]]:
        described = []
        for tensor in filter(None, self.node.inputs if self.node else ()):
            value = self.values.get(tensor)
            entry: dict[str, Any] = {"name": tensor.name, "dtype": tensor.type and tensor.type.type_name}
            if isinstance(value, np.ndarray):
                entry["shape"] = value.shape
                # A shape or an index is the usual culprit.
                if value.dtype.kind in "iub" and 0 < value.size <= MAX_VALUES_SHOWN:
                    entry["values"] = value.tolist()
            elif value is None:
                entry["shape"] = tensor.stored_shape if tensor.is_fixed else None
            else:
                entry |= {"shape": None, "description": describe_value(value)}
            described.append(entry)
        return described


def _in_words(entry: Mapping[str, Any]) -> str:
    typed = entry.get("description") or f"{entry['dtype'] or 'of unknown type'} {text.shape(entry['shape'])}"
    return f"{typed} = {entry['values']}" if "values" in entry else typed
