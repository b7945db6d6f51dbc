"""The finding that names the first module to differ, and says whether the error is its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lar import text
from lar.comparison.by_module.comparison import ROUNDING, ModuleComparison, ModuleFailure
from lar.comparison.by_module.pairing import ValuePair
from lar.experiment.searches import nodes_since
from lar.graph import Node, modules
from lar.judging import error_at
from lar.judging.gates import spell_figure
from lar.models.sources import ModuleCall
from lar.results.findings import Finding
from lar.tensors import Array

SUSPECTS_SHOWN = MAKERS_SHOWN = 4


class _Culprit(NamedTuple):
    call: ModuleCall
    nodes: Sequence[Node]
    """Those that may have made the error, the likeliest first."""
    remark: str

    @property
    def name(self) -> str:
        return self.call.name or modules.ROOT


def describe(
    comparison: ModuleComparison, failure: ModuleFailure, check: str, against: str, iteration: int
) -> Finding:
    first, pairs, own, _, _ = failure
    is_inherited = first in own and own[first].holds
    earlier = [pair for pair in pairs[: pairs.index(first) + 1] if pair in own]
    maker = max(earlier, key=lambda pair: own[pair].noise) if is_inherited else first
    is_rounding = is_inherited and own[maker].noise < ROUNDING
    maker = first if is_rounding else maker
    culprit, seen = _culprit(comparison, failure, maker), _culprit(comparison, failure, first)
    call, node = culprit.call, culprit.nodes[0] if culprit.nodes else None
    source = (node and node.module and node.module.source) or call.source
    module = modules.ModuleInfo(call.name, call.class_name, source or None)

    rows = modules.rows(module)
    if node:
        rows.append(("node", f"{node.name} ({node.op_type}), iteration {iteration}"))
    if others := [f"{other.name} ({other.op_type})" for other in culprit.nodes[1:]]:
        rows.append(("or", text.listing(others, SUSPECTS_SHOWN)))
    rows += [("tensor", first.tensor.label), *first.agreement.discrepancy.rows("against")]
    if maker in own and not own[maker].discrepancy.mismatch:
        alone, whole = (
            spell_figure("snr_db", each.discrepancy.snr_db) for each in (own[maker], first.agreement)
        )
        rows.append(
            ("SNR", f"{whole}, and {alone} in {culprit.name} when it is given the reference's inputs")
        )
    lines = [*text.table(rows, indent=0), *filter(None, [culprit.remark])]
    message = f"{seen.name} differs from {against}"
    if is_rounding:
        message += ", by rounding that adds up"
        lines.append("No module makes more error than rounding does. Try a larger --maxerr, or --min_snr.")
    elif maker is not first:
        message += f", and inherits the error from {culprit.name}"
    elif first in own:
        message += ", and the error is made there"

    makers = _makers(comparison, failure)
    later = [pair for pair in pairs[pairs.index(first) + 1 :] if not pair.agreement.holds]
    if more := [name for name in makers if name != culprit.name]:
        lines.append(f"Given the reference's inputs, these differ too: {text.listing(more, MAKERS_SHOWN)}.")
    elif later and all(pair in own and own[pair].holds for pair in later):
        lines.append(f"{text.count(len(later), 'later tensor inherits', 'later tensors inherit')} the error.")
    data = {
        **modules.as_json(module),
        "reference": against,
        "first_differing_module": seen.call.name,
        "origin": "rounding" if is_rounding else "made" if maker is first else "inherited",
        "own_snr_db": own[maker].discrepancy.snr_db if maker in own else None,
        "folded": [each.name for each in maker.folded],
        "suspects": [other.name for other in culprit.nodes[1:]],
        "other_modules": more,
        **first.agreement.discrepancy.evidence(),
    }
    return error_at(check, message, first.tensor.name, node, iteration, lines, data)


def _makers(comparison: ModuleComparison, failure: ModuleFailure) -> list[str]:
    """Return the modules that make an error of their own.

    No value can be put in after a step that the graph lacks, so the next module would be blamed.
    """
    found = []
    for pair in failure.pairs:
        if pair in failure.own and not (failure.own[pair].holds or comparison.is_ignored(pair)):
            if pair is failure.first or not pair.is_step_missing:
                found.append(_culprit(comparison, failure, pair).name)
            if pair.is_step_missing or failure.own[pair].discrepancy.mismatch:
                break
    return list(dict.fromkeys(found))


def _culprit(comparison: ModuleComparison, failure: ModuleFailure, pair: ValuePair) -> _Culprit:
    claim, paired = pair.claim, {other.tensor for other in failure.pairs}
    between = [] if pair.is_step_missing else nodes_since(pair.tensor, lambda t: t in paired or t.is_fixed)
    nodes = [node for node in between if node not in comparison.graph_modules.of_shapes] or between
    nodes.sort(key=lambda node: not node.is_random)
    # What a module is given was made by the code that calls it.
    name = (claim.call.callers or [""])[-1] if claim.is_input else claim.call.name
    call = claim.call
    if not name or call.name != name:
        call = next((other for other in failure.placed if other.name == name), ModuleCall(name, []))
    if nodes and not pair.folded:
        inner = (other for other, place in failure.placed.items() if place.is_sure and name in other.callers)
        call = next((other for other in inner if set(nodes) <= set(failure.placed[other].nodes)), call)
    remark = ""
    if nodes and nodes[0].is_random:
        nodes, remark = nodes[:1], "The export draws random numbers here. Call eval() before exporting."
    elif pair.is_step_missing:
        lack = f"what it does before it calls {claim.call.name}" if claim.is_input else "what it does here"
        remark = f"The graph lacks {lack}. Tracing keeps only the branch that it has taken."
    elif pair.folded:
        product, is_first = pair.folded[0], pair is failure.first and failure.own_value is not None
        both = f"The exporter has folded {call.name} into {product.name}"
        if is_first and not _is_rescaled(claim.value, np.asarray(failure.own_value)):
            call, remark = product, f"{both}. A scale and a shift of each channel do not explain the error."
        else:
            remark = f"{both}, so the fault may be in either."
    elif any(node.op_type == "BatchNormalization" and node.attribute("training_mode") for node in nodes):
        remark = "The export uses the batch's own statistics. Call eval() before exporting."
    return _Culprit(call, nodes, remark)


def _is_rescaled(expected: Array, actual: Array) -> bool:
    """Return whether a normalisation with other parameters could make the one of the other."""
    if expected.shape != actual.shape or expected.ndim < 2:
        return True
    e, a = (np.moveaxis(x, 1, 0).reshape(x.shape[1], -1).astype(np.float64) for x in (expected, actual))
    error = np.linalg.norm(a - e)
    e, a = e - e.mean(1, keepdims=True), a - a.mean(1, keepdims=True)
    slope = (e * a).sum(1, keepdims=True) / np.maximum((e * e).sum(1, keepdims=True), 1e-300)
    return bool(np.linalg.norm(a - slope * e) <= 0.05 * error)
