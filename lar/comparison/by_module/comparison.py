"""Holding a graph to the calls of its modules, over any number of input sets."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lar import text
from lar.comparison.by_module.agreement import Agreement, measure
from lar.comparison.by_module.claims import Claim, make_claims
from lar.comparison.by_module.isolation import own_values
from lar.comparison.by_module.pairing import Pairing, ValuePair
from lar.comparison.by_module.placement import CallNodes, GraphModules
from lar.context.run import Run
from lar.graph import Tensor, Walk
from lar.iteration import Iteration
from lar.models.sources import ModuleCall
from lar.tensors import Array, Discrepancy, Tolerance, Value

TENSORS_FOR_EACH = 8
"""A graph's tensors take about so many times the bytes of its modules' outputs."""
ROUNDING = 1e-5
"""One module's own rounding in float32 makes less noise than this."""
MAX_ADDED_UP = 1e-3
"""More noise than this is a finding, even if it comes from rounding."""


class ModuleFailure(NamedTuple):
    """A difference, with what an experiment has shown of its cause."""

    first: ValuePair
    pairs: Sequence[ValuePair]
    own: Mapping[ValuePair, Agreement]
    """How each tensor agrees when all before it have the reference's values."""
    own_value: Array | None
    """What the first tensor then is."""
    placed: Mapping[ModuleCall, CallNodes]


class ModuleComparison:
    def __init__(self, run: Run, ignored: Container[Tensor]) -> None:
        """Set up a comparison without the `ignored` tensors, and the modules that --compare_ignore names."""
        self._model = model = run.graph_model
        self._tolerance, self._ignored, self._ignores = run.tolerance, ignored, run.gates.ignores
        main = model.graph.main
        self.graph_modules = GraphModules(model.graph)
        tensors = [*main.given, *(tensor for node in main.nodes for tensor in node.outputs)]
        self._tensors = [tensor for tensor in tensors if not tensor.is_fixed]
        self._walks: dict[bool, Walk] = {}
        self.totals: dict[Tensor, Discrepancy] = {}
        self.modules: dict[str, dict[str, Any]] = {}
        """For each module that has run, its entry in the report."""
        self.rounded: dict[str, None] = {}
        """The labels of the tensors that are over the tolerance only by the rounding of all before them."""
        self.doubtful: dict[str, None] = {}
        """The leaves whose tensors have had other values, without any effect on those after them."""
        self.has_failed = False
        """The totals may not show it, as when the graph lacks a step on one of its inputs."""
        self.rounded_outputs: dict[str, float] = {}
        """The noise of each output, if tensors of the last input set differed by rounding alone."""

    def compare(
        self,
        iteration: Iteration,
        calls: Sequence[ModuleCall],
        outputs: Mapping[str, Value],
        *,
        keep: bool,
        is_judged: bool = True,
    ) -> ModuleFailure | None:
        """Add one input set to the totals, and return its first difference. `outputs` are the reference's."""
        placed = self.graph_modules.place(calls)
        pairing, root, fixed = Pairing(make_claims(calls, placed), self._tolerance), ModuleCall("", []), []
        for fetched in self._walk_for(calls).fetch(iteration, keep=keep):
            pairing.see(fetched)
            tensor, _, actual = fetched
            if isinstance(expected := outputs.get(tensor.key), np.ndarray) and isinstance(actual, np.ndarray):
                claim = Claim(root, expected, [tensor], len(calls))
                agreement = measure(expected, actual, self._tolerance)
                fixed.append(ValuePair(claim, tensor, actual.shape, agreement))
        pairs, failure = pairing.settle(self._model.graph, fixed), None
        differing = [pair for pair in pairs if not (pair.agreement.holds or self.is_ignored(pair))]
        self.rounded_outputs = {}
        if differing and is_judged:
            values = own_values(self._model.graph, iteration, pairs)
            own = {p: p.measure(values[p.tensor], self._tolerance) for p in pairs if p.tensor in values}
            if self._is_only_rounding(pairs, differing, own):
                for pair in differing:
                    pair.agreement = pair.agreement._replace(holds=True)
                self.rounded_outputs = {pair.tensor.key: pair.agreement.noise for pair in fixed}
                self.rounded.update(dict.fromkeys(pair.tensor.label for pair in differing))
            else:
                failure = ModuleFailure(differing[0], pairs, own, values.get(differing[0].tensor), placed)
        self.has_failed |= failure is not None
        self._record(calls, pairs, pairing.folded)
        self.doubtful |= dict.fromkeys(p.claim.call.name for p in pairing.doubtful if not self.is_ignored(p))
        return failure

    def _walk_for(self, calls: Sequence[ModuleCall]) -> Walk:
        """Return a walk over all tensors. Small ones come all at once, which saves measuring their sizes."""
        held = sum({id(value): value.nbytes for call in calls for value in call.outputs}.values())
        is_large = held * TENSORS_FOR_EACH > self._model.engine.tensor_budget
        if is_large not in self._walks:
            self._walks[is_large] = self._model.walk(self._tensors, shares=1 if is_large else 0)
        return self._walks[is_large]

    def _is_only_rounding(
        self, pairs: Sequence[ValuePair], differing: Sequence[ValuePair], own: Mapping[ValuePair, Agreement]
    ) -> bool:
        """Whether each module alone is all but exact. A tolerance that the user gave is not loosened."""
        judged = [pair for pair in pairs if not self.is_ignored(pair)]
        return (
            self._tolerance == Tolerance()
            and all(pair.agreement.noise < MAX_ADDED_UP for pair in differing)
            and all(pair in own and own[pair].holds and own[pair].noise < ROUNDING for pair in judged)
        )

    def is_ignored(self, pair: ValuePair) -> bool:
        return pair.tensor in self._ignored or self._ignores(pair.claim.call.name)

    def release(self) -> None:
        for walk in self._walks.values():
            walk.release()

    def warn_of_gaps(self, run: Run, check: str) -> None:
        """Warn of the modules whose difference proves nothing, and if most have no tensor."""
        if self.doubtful:
            differ = f"the values of {text.listing([*self.doubtful], 3)} differ, but those after that agree"
            why = "the exporter has merged a later step into it, or the fault has no effect on these inputs"
            run.warn_of_gap(check, f"{differ}: either {why}")
        leaves = [entry for entry in self.modules.values() if entry["is_leaf"]]
        if 2 * (matched := sum(entry["status"] != "unmatched" for entry in leaves)) < len(leaves):
            share = f"only {matched:,} of {text.count(len(leaves), 'leaf module')}"
            run.warn_of_gap(check, f"the {check} check found tensors for {share}")

    def as_json(self) -> dict[str, Any]:
        """Return the keys for the report, which are its state in a checkpoint too."""
        return {
            "modules": list(self.modules.values()),
            "rounding": list(self.rounded),
            "doubtful": list(self.doubtful),
            "modules_passed": not self.has_failed,
        }

    def clear(self) -> None:
        self.modules, self.rounded, self.doubtful, self.has_failed = {}, {}, {}, False

    def merge(self, state: Mapping[str, Any]) -> None:
        self.rounded.update(dict.fromkeys(state["rounding"]))
        self.doubtful.update(dict.fromkeys(state["doubtful"]))
        self.has_failed |= not state["modules_passed"]
        for entry in state["modules"]:
            self._keep_gravest(entry)

    def _keep_gravest(self, entry: Mapping[str, Any]) -> None:
        """Keep the worse of a module's entries. One that was ever matched counts as matched."""

        def gravity(known: Mapping[str, Any]) -> tuple[bool, bool, float]:
            snr = np.inf if known["snr_db"] is None else float(known["snr_db"])
            return known["status"] != "unmatched", not known["passed"], -snr

        self.modules[entry["name"]] = dict(max(self.modules.get(entry["name"], entry), entry, key=gravity))

    def _record(
        self, calls: Sequence[ModuleCall], pairs: Sequence[ValuePair], folded: Sequence[ModuleCall]
    ) -> None:
        of_value = {id(pair.claim.value): pair for pair in sorted(pairs, key=lambda p: not p.agreement.holds)}
        merged = {id(value) for call in folded for value in call.outputs}
        parents = {name for call in calls for name in call.callers}
        for pair in (pair for pair in pairs if pair.tensor.producer and not self.is_ignored(pair)):
            discrepancy = pair.agreement.discrepancy
            total = self.totals.setdefault(pair.tensor, Discrepancy(self._tolerance))
            total.merge(discrepancy)
            if pair.agreement.holds:
                total.over -= discrepancy.over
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
            self._keep_gravest(entry)
