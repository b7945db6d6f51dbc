"""Placing blocks in one buffer, so that no two that live at once overlap."""

from collections.abc import Sequence

from lar_plugins.performance.memory_plan.lifetimes import Allocation

ALIGNMENT = 64


def pack(blocks: Sequence[Allocation], steps: int) -> int:
    """Give each activation, largest first, the lowest gap that fits. Weights follow them.

    Return the bytes that the activations take.
    """
    alive: list[list[Allocation]] = [[] for _ in range(steps)]
    born: list[list[Allocation]] = [[] for _ in range(steps)]
    activations = [block for block in blocks if block.kind == "activation" and block.size]
    for block in sorted(activations, key=lambda block: -block.size):
        later = range(block.first_step + 1, block.last_step + 1)
        rivals = [*alive[block.first_step], *(other for step in later for other in born[step])]
        for other in sorted(rivals, key=lambda other: other.offset):
            if block.offset + block.size <= other.offset:
                break
            block.offset = max(block.offset, _end(other))
        born[block.first_step].append(block)
        for step in (block.first_step, *later):
            alive[step].append(block)

    offset = total = max(map(_end, activations), default=0)
    for block in (block for block in blocks if block.kind == "weight"):
        block.offset = offset
        offset = _end(block)
    return total


def _end(block: Allocation) -> int:
    return -(-(block.offset + block.size) // ALIGNMENT) * ALIGNMENT
