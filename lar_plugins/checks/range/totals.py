"""What the range check has seen over the whole run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lar.graph import Tensor, Watch
from lar.inputs import names
from lar.judging import computed_on
from lar.judging.keys import TensorRemark
from lar.tensors import Value
from lar_plugins.checks.range.effects import Effect
from lar_plugins.checks.range.extent import Extent
from lar_plugins.checks.range.origins import Spread, identify, unconverted
from lar_plugins.checks.range.scan import RangeScan


@dataclass
class RangeTotals:
    """The sums of all passes. A copy by `replace` has the same fields, and has seen no pass yet."""

    scan: RangeScan
    watch: Watch
    """The scan's first watch, which covers the whole graph."""
    only_harmful: bool
    stored: dict[Tensor, Extent] = field(default_factory=dict)
    """Weights and constants."""

    def __post_init__(self) -> None:
        self.passes, self.has_failed = 0, False
        self.measured: dict[Tensor, Extent] = {}
        """Inputs and computed tensors."""
        self._offenders: set[str] = set()
        self._origins: dict[str, Mapping[str, Any]] = {}
        """The report's entries by key, each from the first pass in which it had its gravest effect."""
        self._masks: dict[str, bool] = {}
        """For each input that is a mask, whether it has held anything but ones."""

    def add_pass(self, inputs: Mapping[str, Value], spread: Spread) -> None:
        """Record the scan's last pass."""
        self.passes += 1
        self._widen(self.scan.extents)
        self._offenders.update(tensor.key for tensor in spread.alarms)
        arrays = {name: v for name, v in inputs.items() if isinstance(v, np.ndarray) and v.dtype != object}
        self._add_masks({name: bool((v != 1).any()) for name, v in arrays.items() if names.is_mask(name)})

    def add_origins(self, origins: Mapping[str, Mapping[str, Any]]) -> None:
        for key, origin in origins.items():
            if key not in self._origins or Effect.of(origin).gravity > Effect.of(self._origins[key]).gravity:
                self._origins[key] = origin

    def add_wrong_outputs(self, extents: Mapping[Tensor, Extent]) -> None:
        """Record outputs of the graph as written, whose bad values no probe has seen."""
        own = {unconverted(self.scan.graph.tensors.get(t.key, t)): extent for t, extent in extents.items()}
        self._widen(own)
        self._offenders.update(tensor.key for tensor in own)
        self.has_failed = True

    def _add_masks(self, masks: Mapping[str, bool]) -> None:
        self._masks |= {name: is_padded or self._masks.get(name, False) for name, is_padded in masks.items()}

    def _widen(self, extents: Mapping[Tensor, Extent]) -> None:
        for tensor, extent in extents.items():
            known = self.measured.get(tensor)
            self.measured[tensor] = extent if known is None else known.union(extent)

    def state(self) -> dict[str, Any]:
        return {
            "tensors": [tensor.key for tensor in self.measured],
            "extents": np.array(list(self.measured.values()), np.float64),
            "passes": self.passes,
            "offenders": sorted(self._offenders),
            "origins": list(self._origins.items()),
            "has_failed": self.has_failed,
            "masks": dict(self._masks),
        }

    def merge(self, state: Mapping[str, Any]) -> None:
        """Add a worker's or a checkpoint's state. A checkpoint of the first release lacks the last keys."""
        tensors = self.scan.graph.tensors
        pairs = zip(state["tensors"], state["extents"].tolist(), strict=True)
        # The engine may name a few tensors of the optimised graph otherwise on another machine.
        self._widen({tensors[key]: Extent(*ends) for key, ends in pairs if key in tensors})
        self.passes += state["passes"]
        self._offenders.update(state["offenders"])
        self.add_origins(dict(state.get("origins", ())))
        self._add_masks(state.get("masks", {}))
        self.has_failed |= state.get("has_failed", bool(state["offenders"]))

    def remarks(self) -> dict[Tensor, TensorRemark]:
        def ends(extent: Extent) -> str:
            return " to ".join(dict.fromkeys(f"{end:.5g}" for end in extent)).replace("nan", "NaN")

        has_passed = self.only_harmful and not self.has_failed
        excused = self.measured.keys() if has_passed else self.scan.ignored
        return {
            tensor: TensorRemark(tensor in excused or extent.within(self.scan.limit), ends(extent))
            for tensor, extent in self.measured.items()
            if not extent.is_empty
        }

    def as_json(self) -> dict[str, Any]:
        graph, ignored = self.scan.graph, self.scan.ignored
        inputs = {info.name for info in graph.main.proto.input}

        def entries(extents: Mapping[Tensor, Extent]) -> list[dict[str, Any]]:
            return [
                {
                    **identify(tensor, tensor.producer),
                    "kind": "input" if tensor in self.measured and tensor.key in inputs else tensor.kind,
                    "dtype": tensor.type and tensor.type.type_name,
                    **extents[tensor].as_json(),
                    "ignored": tensor in ignored,
                }
                for tensor in graph.tensors.values()
                if tensor in extents
            ]

        idle = self.watch.tensors - self.measured.keys() if self.passes else set()
        return {
            "passed": not self.has_failed,
            "limit": self.scan.limit,
            "only_harmful": self.only_harmful,
            "graph": self.scan.which_graph,
            **computed_on.as_json([graph]),
            "passes": self.passes,
            "checked": len(self.measured.keys() - ignored),
            "ignored": len(self.measured.keys() & ignored),
            "out_of_range": len(self._offenders),
            "origins": list(self._origins.values()),
            "skipped": [{**identify(t, t.producer), "reason": why} for t, why in self.watch.skipped.items()],
            "not_run": [identify(t, t.producer) for t in graph.tensors.values() if t in idle],
            "masks_without_padding": [name for name, is_padded in self._masks.items() if not is_padded],
            "tensors": entries(self.measured),
            "constants": entries(self.stored),
        }
