"""The first node at which an item's values change with its company, on the way to an output that does."""

from typing import NamedTuple

from lar import GraphModel, Iteration
from lar.graph import Tensor, foldable_nodes
from lar.inputs.frozen import SHAPE_OPS
from lar.tensors import Discrepancy, Tolerance
from lar_plugins.checks.batch.layout import Setting, nearest_parts

ROUNDING = {16: 4e-3}
"""The ratio of noise to signal that another order of a sum can give, by the bits of a float."""
WIDE_ROUNDING = 1e-5


class FirstMixing(NamedTuple):
    tensor: Tensor
    unseen: list[Tensor]
    """The inputs of the tensor's node in which the item could not be told from the others."""


def find_onset(model: GraphModel, output: Tensor, settings: tuple[Setting, Setting]) -> FirstMixing | None:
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
