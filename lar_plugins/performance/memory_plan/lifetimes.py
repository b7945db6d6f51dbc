"""The optimised graph's tensors: their sizes, their steps in a real run, and their places in one buffer."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lar import Iteration
from lar.graph import Graph, Node, Tensor
from lar.profiles import KernelCall
from lar.tensors import value_bytes

ALIGNMENT = 64


@dataclass(slots=True)
class Allocation:
    name: str
    kind: Literal["weight", "activation"]
    size: int
    first_step: int
    last_step: int
    offset: int = 0


def find_blocks(
    graph: Graph, steps: Sequence[tuple[Node, KernelCall]], iteration: Iteration
) -> list[Allocation]:
    """Return a block for each tensor. Inputs live from the start, and outputs and weights to the end."""
    end = max(0, len(steps) - 1)
    last_uses = {tensor: step for step, (kernel, _) in enumerate(steps) for tensor in kernel.needs}
    last_uses |= dict.fromkeys(graph.main.outputs, end)
    blocks = [
        Allocation(_name(tensor), "weight", _size(tensor, tensor.stored_shape or ()), 0, end)
        for tensor in graph.tensors.values()
        if tensor.is_fixed
    ]
    for tensor in (tensor for tensor in graph.main.given if tensor.kind == "input"):
        size = value_bytes(iteration.inputs.get(tensor.key))
        blocks.append(Allocation(_name(tensor), "activation", size, 0, last_uses.get(tensor, 0)))
    for step, (kernel, call) in enumerate(steps):
        for tensor, size in _output_sizes(kernel.outputs, call).items():
            blocks.append(Allocation(_name(tensor), "activation", size, step, last_uses.get(tensor, step)))
    return blocks


def live_bytes(blocks: Iterable[Allocation], steps: int) -> list[int]:
    changes = np.zeros(steps + 1, np.int64)
    for block in blocks:
        changes[block.first_step] += block.size
        changes[block.last_step + 1] -= block.size
    return list(map(int, changes.cumsum()[:-1]))


def _output_sizes(outputs: Sequence[Tensor], call: KernelCall) -> dict[Tensor, int]:
    """Return the bytes of each of a kernel's outputs.

    The profile has the shapes of plain tensors only, and the bytes of all of them together.
    """
    plain = [tensor for tensor in outputs if not (tensor.type and tensor.type.containers)]
    if len(plain) == len(call.output_shapes) and all(tensor.dtype for tensor in plain):
        return {tensor: _size(tensor, shape) for tensor, shape in zip(plain, call.output_shapes, strict=True)}
    return {tensor: call.output_bytes // len(plain) for tensor in plain}


def _size(tensor: Tensor, shape: Sequence[int]) -> int:
    return -(-math.prod(shape) * (tensor.dtype.bits if tensor.dtype else 0) // 8)


def _name(tensor: Tensor) -> str:
    """Return the name under which the plan shows a tensor.

    A copy in another layout has the name of its origin too, so it is told apart.
    """
    if tensor.is_internal and tensor.producer and tensor.producer.only_converts:
        return f"{tensor.label} (after {tensor.producer.op_type})"
    return tensor.label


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
