"""What the range check has seen over the whole run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lar import text
from lar.graph import Graph, Tensor, Watch, modules
from lar.judging import computed_on
from lar.judging.keys import TensorRemark
from lar_plugins.checks.range.extent import Extent
from lar_plugins.checks.range.harm import Effect
from lar_plugins.checks.range.origins import Spread, unconverted, users_node
from lar_plugins.checks.range.unexercised import describe_unexercised

LARGEST_SHOWN = 3
ORIGINS_SHOWN = 5

Origin = Mapping[str, Any]


@dataclass
class RangeTotals:
    graph: Graph
    limit: float
    which_graph: str
    only_harmful: bool
    watch: Watch
    ignored: set[Tensor]
    stored: dict[Tensor, Extent] = field(default_factory=dict)
    """Weights and constants."""
    measured: dict[Tensor, Extent] = field(default_factory=dict)
    """Inputs and computed tensors."""
    passes: int = 0
    offenders: set[str] = field(default_factory=set)
    """The offenders' keys."""
    origins: dict[str, Origin] = field(default_factory=dict)
    """The origins by key, as the report has them.

    Each is from the first pass in which it had its gravest effect.
    """
    has_failed: bool = False
    masks: dict[str, bool] = field(default_factory=dict)
    """For each input that is a mask, whether it has had any padding."""

    def add_masks(self, masks: Mapping[str, bool]) -> None:
        self.masks |= {name: is_padded or self.masks.get(name, False) for name, is_padded in masks.items()}

    def add_pass(self, extents: Mapping[Tensor, Extent]) -> None:
        self.passes += 1
        self._widen(extents)

    def add_origins(self, spread: Spread, effects: Mapping[Tensor, Effect], iteration: int) -> None:
        self._keep_gravest(describe_origins(spread, effects, iteration))

    def add_wrong_outputs(self, extents: Mapping[Tensor, Extent]) -> None:
        """Record outputs of the graph as written, whose bad values no probe has seen."""
        own = {unconverted(self.graph.tensors.get(t.key, t)): extent for t, extent in extents.items()}
        self._widen(own)
        self.offenders.update(tensor.key for tensor in own)
        self.has_failed = True

    def _widen(self, extents: Mapping[Tensor, Extent]) -> None:
        for tensor, extent in extents.items():
            known = self.measured.get(tensor)
            self.measured[tensor] = extent if known is None else known.union(extent)

    def _keep_gravest(self, origins: Mapping[str, Origin]) -> None:
        for key, origin in origins.items():
            if key not in self.origins or _effect(origin).gravity > _effect(self.origins[key]).gravity:
                self.origins[key] = origin

    def state(self) -> dict[str, Any]:
        ends = np.array(list(self.measured.values()), np.float64)
        keys = [tensor.key for tensor in self.measured]
        return {
            "tensors": keys,
            "extents": ends,
            "passes": self.passes,
            "offenders": sorted(self.offenders),
            "origins": list(self.origins.items()),
            "has_failed": self.has_failed,
            "masks": dict(self.masks),
        }

    def merge(self, state: Mapping[str, Any]) -> None:
        pairs = zip(state["tensors"], state["extents"].tolist(), strict=True)
        # The engine may name a few tensors of the optimised graph otherwise on another machine.
        self.add_pass(
            {self.graph.tensors[key]: Extent(*ends) for key, ends in pairs if key in self.graph.tensors}
        )
        self.passes += state["passes"] - 1
        self.offenders.update(state["offenders"])
        self._keep_gravest(dict(state.get("origins", ())))
        self.add_masks(state.get("masks", {}))
        self.has_failed |= state.get("has_failed", bool(state["offenders"]))

    def is_stored_offender(self, tensor: Tensor) -> bool:
        return tensor in self.stored and not self.stored[tensor].within(self.limit)

    def remarks(self) -> dict[Tensor, TensorRemark]:
        def ends(extent: Extent) -> str:
            return " to ".join(dict.fromkeys(f"{end:.5g}" for end in extent)).replace("nan", "NaN")

        has_passed = self.only_harmful and not self.has_failed
        excused = self.measured.keys() if has_passed else self.ignored
        return {
            tensor: TensorRemark(tensor in excused or extent.within(self.limit), ends(extent))
            for tensor, extent in self.measured.items()
            if not extent.is_empty
        }

    def as_json(self) -> dict[str, Any]:
        inputs = {info.name for info in self.graph.main.proto.input}

        def entries(extents: Mapping[Tensor, Extent]) -> list[dict[str, Any]]:
            return [
                {
                    **identify(tensor),
                    "kind": "input" if tensor in self.measured and tensor.key in inputs else tensor.kind,
                    "dtype": tensor.type and tensor.type.type_name,
                    **extents[tensor].as_json(),
                    "ignored": tensor in self.ignored,
                }
                for tensor in self.graph.tensors.values()
                if tensor in extents
            ]

        idle = self.watch.tensors - self.measured.keys() if self.passes else set()
        return {
            "passed": not self.has_failed,
            "limit": self.limit,
            "only_harmful": self.only_harmful,
            "graph": self.which_graph,
            **computed_on.as_json([self.graph]),
            "passes": self.passes,
            "checked": len(self.measured.keys() - self.ignored),
            "ignored": len(self.measured.keys() & self.ignored),
            "out_of_range": len(self.offenders),
            "origins": list(self.origins.values()),
            "skipped": [{**identify(tensor), "reason": why} for tensor, why in self.watch.skipped.items()],
            "not_run": [identify(tensor) for tensor in self.graph.tensors.values() if tensor in idle],
            "masks_without_padding": [name for name, is_padded in self.masks.items() if not is_padded],
            "tensors": entries(self.measured),
            "constants": entries(self.stored),
        }


def identify(tensor: Tensor) -> dict[str, Any]:
    node = tensor.producer
    return {
        "name": tensor.name,
        "node": node and node.name,
        "op_type": node and node.op_type,
        "scope": tensor.place(),
        "module": tensor.module and tensor.module.name,
    }


def describe_origins(spread: Spread, effects: Mapping[Tensor, Effect], iteration: int) -> dict[str, Origin]:
    """Return the origins for the report, by key. What several spread to is listed under the gravest."""

    def named(tensor: Tensor) -> dict[str, Any]:
        node = users_node(tensor)
        return identify(tensor) | {"node": node and node.name, "op_type": node and node.op_type}

    reached: dict[Tensor, list[dict[str, Any]]] = {origin: [] for origin in effects}
    rank = {origin: (-effect.gravity, place) for place, (origin, effect) in enumerate(effects.items())}
    for tensor, causes in spread.causes.items():
        if effects and tensor not in causes:
            reached[min(causes, key=rank.__getitem__)].append(named(tensor))
    return {
        origin.key: {
            **named(origin),
            **effect._asdict(),
            "iteration": iteration,
            "spreads_to": reached[origin],
        }
        for origin, effect in effects.items()
    }


def render_origins(origins: Sequence[Origin]) -> list[str]:
    """The gravest first, but always some of the harmless ones too."""
    rows, rest = [], []
    for harmless in (False, None, True):
        kind = [origin for origin in origins if origin["harmless"] is harmless]
        for origin in kind[:ORIGINS_SHOWN]:
            place = modules.remark(origin["node"], origin.get("module"))
            maker = f"from {origin['node']} ({origin['op_type']}){place}" if origin["node"] else "an input"
            rows.append((_effect(origin).word, origin["name"], maker))
        if len(kind) > ORIGINS_SHOWN:
            rest.append(f"{len(kind) - ORIGINS_SHOWN:,} more {_effect(kind[0]).word}")
    return [*text.table(rows), *([f"  and {', '.join(rest)}; --report lists all"] if rest else [])]


def _effect(origin: Origin) -> Effect:
    return Effect(origin["harmless"], origin["reason"])


def describe_limit(limit: float) -> str:
    """Return words for a healthy tensor, such as `finite`."""
    if math.isinf(limit):
        return "finite"
    return f"within ±{limit:.3g}" if float(f"{limit:.3g}") == limit else f"within ±{limit:.15g}"


def render_verdict(section: Mapping[str, Any], passed: str) -> list[str]:
    """Return the verdict and its extent. `passed` is its word if nothing has failed."""
    if not section["passes"]:
        return ["range: nothing was checked before the run stopped"]
    checked, wrong = section["checked"], section["out_of_range"]
    healthy = describe_limit(float(section["limit"]))
    tensors = text.count(checked, "tensor") + (
        " of the optimised graph" if section["graph"] == "optimized" else ""
    )
    if not section["passed"]:
        verdict = f"range: FAILED, {wrong:,} of {tensors} not {healthy}"
    elif wrong:
        verdict = f"range: {passed}, {wrong:,} of {tensors} not {healthy}, but harmless on these inputs"
    elif checked:
        verdict = f"range: {passed}, {tensors} {healthy}"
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
    return [verdict, f"  {', '.join(coverage)}", *computed_on.render(section)]


def render(section: Mapping[str, Any], passed: str) -> list[str]:
    lines, wrong = render_verdict(section, passed), section["out_of_range"]
    if not (section["passes"] and section["passed"]):
        return lines
    lines += (f"  {line}" for line in describe_unexercised(section))
    return lines + (render_origins(section["origins"]) if wrong else _render_largest(section["tensors"]))


def _render_largest(tensors: list[dict[str, Any]]) -> list[str]:
    sized = [
        (max(abs(t["min"]), abs(t["max"])), t) for t in tensors if t["min"] is not None and not t["ignored"]
    ]
    sized.sort(key=lambda pair: -pair[0])
    rows = [
        (text.number(size), modules.placed(tensor, "name"), tensor["op_type"] or "input")
        for size, tensor in sized[:LARGEST_SHOWN]
    ]
    return text.table([("max |x|", "largest tensors", "type"), *rows], right=[0]) if rows else []
