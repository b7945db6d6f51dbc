"""The finding of an item whose outputs are not its own, with the first node that mixes the items."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lar import EngineError, Finding, GraphModel, text
from lar.graph import modules
from lar.inputs.frozen import FreezeFinder
from lar.judging import error_at, spell_figure
from lar.runner.failure import engine_reason
from lar_plugins.checks.batch.batches import Batch
from lar_plugins.checks.batch.onset import SHARED_SCALE
from lar_plugins.checks.batch.result import CAUSES, CHECK
from lar_plugins.checks.batch.trials import Dependence

ADVICE = {
    **dict.fromkeys(
        SHARED_SCALE, "It takes one scale for all items. Run them singly, or quantise statically."
    ),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), "It takes the batch for its time. Check batch_first."),
    "BatchNormalization": "The node uses the batch's own statistics. Call eval() before exporting.",
}


def describe(found: Dependence, iteration: int | None, rule: str) -> Finding:
    """Return the finding, with the first node at which the item's values change."""
    (cause, item, (lone, whole), _), output, effect, snr_db, mixing = found
    node = mixing.tensor.producer if mixing else None
    rows = [("node", f"{node.name} ({node.op_type})"), *modules.rows(node.module)] if node else []
    if cause == "padding":
        side = "" if 0 in whole.places else " at the start"
        masked = f"{whole.count - len(whole.places):,} of {text.count(whole.count, 'token')}"
        company = f", with {masked} masked{side}"
        against = "other padding" if lone.count == whole.count else "no padding"
    else:
        company = f" in a batch of {whole.count}"
        against = "the same item alone" if lone.count == 1 else "the same item among copies of itself"
    rows.append(("item", f"{item}{company}, against {against}"))
    snr = spell_figure("snr_db", snr_db)
    rows.append(("effect", f"{output} changes by up to {effect.max_abs:.3g}, an SNR of {snr}; limit {rule}"))
    subject = mixing.tensor.label if mixing else output
    message = f"an item's values in {subject} depend on {CAUSES[cause]}"
    data = {"cause": cause, "batch_item": item, "output": output, **effect.evidence(), "snr_db": snr_db}
    lines = [*text.table(rows, indent=0), _advise(found)]
    return error_at(CHECK, message, mixing.tensor.name if mixing else output, node, iteration, lines, data)


def describe_shared_scale(found: Dependence) -> Finding:
    """Return the warning that dynamic quantisation, as is its nature, lets the company change an item."""
    finding = describe(found, None, "rounding")
    return replace(finding, severity="warning", message=f"{finding.message}, through dynamic quantisation")


def describe_refusal(dim: str, error: EngineError, iteration: int) -> Finding:
    lines = [*text.table(text.labelled("error", engine_reason(error)), indent=0)]
    lines.append("--check_dims names what has frozen the batch.")
    message = f"the model fails on more than one item along {dim}"
    return error_at(CHECK, message, None, None, iteration, lines, {"cause": "size"})


def describe_refused_padding(mask: str, error: EngineError, iteration: int) -> Finding:
    lines = [*text.table(text.labelled("error", engine_reason(error)), indent=0)]
    lines.append("It runs without padding. Export it again, from an example that has some.")
    message = f"the model fails when {mask} marks padding"
    return error_at(CHECK, message, None, None, iteration, lines, {"cause": "padding"})


def describe_loss(model: GraphModel, dim: str, output: str, batch: Batch, iteration: int) -> Finding:
    """Return the finding of an output that keeps one item, with the node whose constant drops the others."""
    node, lines = model.graph.tensors[output].producer, ["Export it again, from an example of several items."]
    freeze = node and FreezeFinder(model).trace(node, batch.of([0], 0).inputs, batch.inputs, 1, runs=True)
    node = freeze.node if freeze and freeze.constant else None
    if freeze and node:
        lines = [*text.table(freeze.rows(), indent=0), *lines]
    message = f"{output} holds only one of {batch.size} items along {dim}, and the others are lost"
    return error_at(CHECK, message, output, node, iteration, lines, {"cause": "size", "output": output})


def describe_task(task: Mapping[str, Any], worst: Dependence | None, rule: str) -> Finding:
    """Return the finding of a task that misses its gate, with the node behind the `worst` effect."""
    message = f"set against each item alone, a batch misses {rule}: {task['summary']}"
    if worst:
        return replace(describe(worst, None, rule), message=message)
    return Finding(CHECK, "error", message, details=["Give real data with --input or --feed."])


def _advise(found: Dependence) -> str:
    if not (found.mixing and (node := found.mixing.tensor.producer)):
        return "No node of the graph as written mixes the items, so try a lower --opt_level or a wider bound."
    if found.mixing.unseen:
        unseen = text.listing([tensor.label for tensor in found.mixing.unseen], 2)
        return f"A node before it may be the cause, as lar cannot find the item in {unseen}."
    if node.is_random:
        return "This is a random operator, which draws other numbers in each run."
    if node.bodies:
        return "The cause may be any node inside it."
    if found.trial.cause == "padding" and node.op_type not in SHARED_SCALE:
        return "Apply the mask before this node, or run each item without padding."
    return ADVICE.get(node.op_type, "Check the axes of this node and of the reshapes before it.")
