"""The finding of an item whose outputs are not its own, with the first node that mixes the items."""

from typing import NamedTuple

from lar import Finding, GraphModel, Iteration, Run, text
from lar.graph import Tensor, foldable_nodes, modules
from lar.inputs.frozen import SHAPE_OPS
from lar.judging import error_at, spell_figure
from lar.tensors import Discrepancy, Tolerance
from lar_plugins.checks.batch.layout import Setting, nearest_parts
from lar_plugins.checks.batch.result import CAUSES, CHECK

ROUNDING = {16: 4e-3}
"""The ratio of noise to signal that another order of a sum can give, by the bits of a float."""
WIDE_ROUNDING = 1e-5
ADVICE = {
    "DynamicQuantizeLinear": "It takes one scale for all items. Run them singly, or quantise statically.",
    "BatchNormalization": "The node uses the batch's own statistics. Call eval() before exporting.",
}


class Dependence(NamedTuple):
    cause: str
    item: int
    output: str
    discrepancy: Discrepancy
    snr_db: float
    settings: tuple[Setting, Setting]
    """The item by itself, as far as the model allows, and in the company that changes it."""


def describe(run: Run, found: Dependence, iteration: int, rule: str) -> Finding:
    """Return the finding, with the first node at which the item's values change."""
    cause, item, output, effect, snr_db, settings = found
    model = run.graph_model
    onset = _find_onset(model, model.graph.tensors[output], settings)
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
    snr = spell_figure("snr_db", snr_db)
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
    message = f"an item's values in {subject} depend on {CAUSES[cause]}"
    data = {"cause": cause, "batch_item": item, "output": output, **effect.evidence(), "snr_db": snr_db}
    return error_at(CHECK, message, onset.tensor.name if onset else output, node, iteration, lines, data)


class FirstMixing(NamedTuple):
    tensor: Tensor
    unseen: list[Tensor]
    """The inputs of the tensor's node in which the item could not be told from the others."""


def _find_onset(model: GraphModel, output: Tensor, settings: tuple[Setting, Setting]) -> FirstMixing | None:
    """Return the first node at which the item's values differ between the two settings.

    A tensor counts only if each step from it to the output differs too, as offsets into a batch do not.
    """
    of_shapes = foldable_nodes(model.graph, also=SHAPE_OPS)
    tensors = [t for node in model.graph.main.nodes if node not in of_shapes for t in node.outputs]
    walks = [model.walk(tensors, shares=2).fetch(Iteration(0, dict(each.inputs))) for each in settings]
    differing: dict[Tensor, bool] = {}  # Whether the item was found in it.
    for (tensor, _, one), (_, _, other) in zip(*walks, strict=True):
        parts = nearest_parts(one, other, settings, Tolerance())
        if parts is None or _is_beyond_rounding(tensor, parts.discrepancy):
            differing[tensor] = parts is not None

    reached = {output} & differing.keys()
    for tensor in reversed(tensors):
        if tensor in reached and tensor.producer:
            reached |= differing.keys() & tensor.producer.needs
    for tensor in filter(reached.__contains__, tensors):
        if differing[tensor] and tensor.producer:
            return FirstMixing(tensor, [source for source in tensor.producer.needs if source in differing])
    return None


def _is_beyond_rounding(tensor: Tensor, discrepancy: Discrepancy) -> bool:
    if not (tensor.is_float and tensor.dtype):
        return not discrepancy.passed
    limit = ROUNDING.get(tensor.dtype.bits, WIDE_ROUNDING)
    # A mask of 1e38 swamps the norm, and a tensor of small values stays within any tolerance.
    return discrepancy.noise_ratio > limit or discrepancy.max_rel > 100 * limit
