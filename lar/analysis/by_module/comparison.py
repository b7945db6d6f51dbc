"""Holding a graph to the calls of its modules, over any number of input sets."""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from lar.analysis.by_module.agreement import Agreement, measure
from lar.analysis.by_module.claims import Claim, make_claims
from lar.analysis.by_module.pairing import Pair, Pairing
from lar.analysis.by_module.placement import GraphModules
from lar.backends.mdl import GraphModel
from lar.backends.sources import ModuleCall
from lar.errors import EngineError
from lar.graph import Tensor
from lar.graph.walk import intercept
from lar.iteration import Iteration
from lar.tensors import Array, Discrepancy, Tolerance, Value


class ModuleFailure(NamedTuple):
    """A difference, with what an experiment has shown of its cause."""

    first: Pair
    pairs: Sequence[Pair]
    own: Mapping[Pair, Agreement]
    """How each tensor agrees when all before it have the reference's values."""
    own_value: Array | None
    """What the first tensor then is."""
    calls: Sequence[ModuleCall]


class ModuleComparison:
    def __init__(
        self,
        model: GraphModel,
        tolerance: Tolerance,
        ignored: Container[Tensor],
        ignores: Callable[[str], bool],
    ) -> None:
        """Make this before the model is compiled, so that probes share. `ignores` is asked of modules."""
        self._model, self._tolerance, self._ignored, self._ignores = model, tolerance, ignored, ignores
        main = model.graph.main
        self.graph_modules = GraphModules(model.graph)
        tensors = [*main.given, *(tensor for node in main.nodes for tensor in node.outputs)]
        self._walk = model.walk([tensor for tensor in tensors if not tensor.is_fixed])
        self.totals: dict[Tensor, Discrepancy] = {}
        self.modules: dict[str, dict[str, Any]] = {}
        """For each module that has run, its entry in the report."""

    def compare(
        self, iteration: Iteration, calls: Sequence[ModuleCall], outputs: Mapping[str, Value], *, keep: bool
    ) -> list[Pair]:
        """Add one input set to the totals, and return its pairs. `outputs` are the reference's."""
        claims = make_claims(calls, self.graph_modules.place(calls))
        pairing, root, fixed = Pairing(claims, self._tolerance), ModuleCall("", []), []
        for fetched in self._walk.fetch(iteration, keep=keep):
            pairing.see(fetched)
            tensor, _, actual = fetched
            if isinstance(expected := outputs.get(tensor.key), np.ndarray) and isinstance(actual, np.ndarray):
                claim = Claim(root, expected, [tensor], len(calls))
                fixed.append(Pair(claim, tensor, measure(expected, actual, self._tolerance)))
        pairs = pairing.settle(self._model.graph, fixed)
        self._record(calls, pairs, pairing.folded)
        return pairs

    def failure(
        self, iteration: Iteration, calls: Sequence[ModuleCall], pairs: Sequence[Pair]
    ) -> ModuleFailure | None:
        """If a pair differs, run the graph again with the reference's value put in at every pair."""
        first = next((pair for pair in pairs if not (pair.agreement.holds or self.is_ignored(pair))), None)
        if first is None:
            return None
        on_tensor: dict[Tensor, list[Pair]] = {}
        for pair in pairs:
            on_tensor.setdefault(pair.tensor, []).append(pair)
        own: dict[Pair, Agreement] = {}
        kept: list[Array] = []

        def put_in(tensor: Tensor, trips: object, value: Value) -> Value:
            actual, (main, *_) = np.asarray(value), on_tensor[tensor]
            for pair in on_tensor[tensor]:
                shaped = actual.reshape(pair.claim.value.shape) if pair.is_reshaped else actual
                own[pair] = measure(pair.claim.value, shaped, self._tolerance)
            kept.extend([actual] * (tensor is first.tensor))
            fits = main.claim.value.size == actual.size and not main.is_step_missing
            return main.claim.value.astype(actual.dtype).reshape(actual.shape) if fits else value

        walk = self._model.walk([t for t in self._walk.tensors if t in on_tensor], shares=0)
        intercept(walk, on_tensor, put_in)
        with suppress(EngineError):  # What has been measured by then still holds.
            for _ in walk.fetch(iteration):
                pass
        return ModuleFailure(first, pairs, own, kept[0] if kept else None, calls)

    def is_ignored(self, pair: Pair) -> bool:
        return pair.tensor in self._ignored or self._ignores(pair.claim.call.name)

    def release(self) -> None:
        self._walk.release()

    def merge(self, entries: Mapping[str, Mapping[str, Any]]) -> None:
        """Keep the worst of what is known of each module. One that was ever matched counts as matched."""

        def gravity(entry: Mapping[str, Any]) -> tuple[bool, bool, float]:
            snr = entry["snr_db"]
            return (
                entry["status"] != "unmatched",
                not entry["passed"],
                -np.inf if snr is None else -float(snr),
            )

        for name, entry in entries.items():
            self.modules[name] = dict(max(self.modules.get(name, entry), entry, key=gravity))

    def _record(
        self, calls: Sequence[ModuleCall], pairs: Sequence[Pair], folded: Sequence[ModuleCall]
    ) -> None:
        of_value = {id(pair.claim.value): pair for pair in sorted(pairs, key=lambda p: not p.agreement.holds)}
        merged = {id(value) for call in folded for value in call.outputs}
        parents = {name for call in calls for name in call.callers}
        for pair in (pair for pair in pairs if pair.tensor.producer and not self.is_ignored(pair)):
            discrepancy = pair.agreement.discrepancy
            total = self.totals.setdefault(pair.tensor, Discrepancy(self._tolerance))
            total.merge(discrepancy)
            total.over -= discrepancy.over * pair.agreement.holds
        for call in (call for call in calls if call.name and call.outputs):
            own = [of_value[id(value)] for value in call.outputs if id(value) in of_value]
            worst = max(own, key=lambda pair: (not pair.agreement.holds, pair.agreement.noise), default=None)
            is_folded = any(id(value) in merged for value in call.outputs)
            entry = {
                "name": call.name,
                "module_class": call.class_name,
                "is_leaf": call.name not in parents,
                "status": "matched" if worst else "folded" if is_folded else "unmatched",
                "tensor": worst.tensor.name if worst else None,
                "passed": not worst or worst.agreement.holds or self.is_ignored(worst),
                "snr_db": worst.agreement.discrepancy.snr_db if worst else None,
                "max_abs_error": worst.agreement.discrepancy.max_abs if worst else None,
            }
            self.merge({call.name: entry})
