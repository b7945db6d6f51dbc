"""Finding an output that keeps one item of a batch and drops the others."""

from lar.tensors import Discrepancy
from lar_plugins.checks.batch.axes import BatchAxis
from lar_plugins.checks.batch.batches import Batch
from lar_plugins.checks.batch.trials import BatchTrials, Outputs


def find_loss(trials: BatchTrials, batch: Batch, axis: BatchAxis) -> str | None:
    """Return an output that follows only the item at one place, whichever item that is.

    Along what may be a time, one output rightly keeps the last step, so there all outputs must be such.
    """
    suspects = [name for name in trials.names if name in trials.without_items]
    if not suspects or batch.size < 2 or not (axis.is_sure or suspects == trials.names):
        return None
    orders = list(range(batch.size)), [*range(1, batch.size), 0]
    together = [trials.attempt(batch.of(order, 0).inputs) for order in orders]
    alone = [trials.attempt(batch.of([item], 0).inputs) for item in orders[0]]

    def agree(name: str, one: Outputs | None, other: Outputs | None) -> bool:
        return bool(one and other and Discrepancy(trials.judge.tolerance).add(one[name], other[name]).passed)

    def is_lost(name: str) -> bool:
        return not agree(name, *together) and any(
            all(agree(name, outputs, alone[item]) for outputs, item in zip(together, items, strict=True))
            for items in zip(*orders, strict=True)
        )

    lost = list(filter(is_lost, suspects))
    return lost[0] if lost and (axis.is_sure or lost == suspects) else None
