"""The finding of an item whose outputs are not its own."""

from typing import NamedTuple

from lar import Finding, Run, text
from lar.graph import modules
from lar.judging.gates import spell_figure
from lar.tensors import Discrepancy
from lar_plugins.checks.batch.layout import Setting
from lar_plugins.checks.batch.locate import find_onset
from lar_plugins.checks.batch.result import CAUSES, CHECK

ADVICE = {
    "DynamicQuantizeLinear": "It takes one scale for all items. Run them singly, or quantise statically.",
    "BatchNormalization": "The node uses the batch's own statistics. Call eval() before exporting.",
}


class Dependence(NamedTuple):
    cause: str
    item: int
    output: str
    discrepancy: Discrepancy
    settings: tuple[Setting, Setting]
    """The item by itself, as far as the model allows, and in the company that changes it."""


def describe(run: Run, found: Dependence, iteration: int, rule: str) -> Finding:
    """Return the finding, with the first node at which the item's values change."""
    cause, item, output, effect, settings = found
    model = run.graph_model
    onset = find_onset(model, model.graph.tensors[output], settings)
    node = onset.tensor.producer if onset else None
    rows = [("node", f"{node.name} ({node.op_type})"), *modules.rows(node.module)] if node else []
    lone, whole = settings
    if cause == "padding":
        company = f", with {whole.count - len(whole.places):,} of {text.count(whole.count, 'token')} masked"
        against = "other padding" if lone.count == whole.count else "no padding"
    else:
        company = f" in a batch of {whole.count}"
        against = "the same item alone" if lone.count == 1 else "the same item among copies of itself"
    rows.append(("item", f"{item}{company}, against {against}"))
    snr = spell_figure("snr_db", effect.snr_db)
    rows.append(("effect", f"{output} changes by up to {effect.max_abs:.3g}, an SNR of {snr}; limit {rule}"))
    lines = text.table(rows, indent=0)
    if not (onset and node):
        lines.append("The graph as written shows no such node, so try a lower --opt_level.")
    elif onset.unseen:
        unseen = text.listing([tensor.label for tensor in onset.unseen], 2)
        lines.append(f"A node before it may be the cause, as lar cannot find the item in {unseen}.")
    elif node.is_random:
        lines.append("This is a random operator, which draws other numbers in each run.")
    elif node.bodies:
        lines.append("The cause may be any node inside it.")
    elif advice := ADVICE.get(node.op_type):
        lines.append(advice)
    subject = onset.tensor.label if onset else output
    return Finding(
        CHECK,
        "error",
        f"an item's values in {subject} depend on {CAUSES[cause]}",
        onset.tensor.name if onset else output,
        node.name if node else None,
        node.op_type if node else None,
        iteration,
        lines,
        {"cause": cause, "batch_item": item, "output": output, **effect.evidence()},
    )
