"""Where a difference between two engines starts, and where it grows.

Two versions round a little differently, and a quantiser can make much of a last bit. The first tensor that is
far off, and the output, then come from nodes that compute alike in both.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lar import text
from lar.comparison.models import ModelComparison
from lar.experiment.searches import operands, reachable
from lar.graph import Node, Tensor
from lar.judging import spell_figure
from lar.references.other_engine import spell_kernels
from lar.tensors import Discrepancy, decibels
from lar.tensors.rounding import FLOAT32

LEAST_GROWTH = 2.0
"""A step that multiplies the noise by less is not said to make it grow."""

Entry = Mapping[str, Any]


def first_to_differ(found: Mapping[Tensor, Discrepancy], ends: Iterable[Tensor]) -> Tensor | None:
    """Return the first tensor on the way to the ends that differs at all, and so does on equal inputs."""
    return next(iter(_differing(found, ends)), None)


def trace(walk: ModelComparison, found: Mapping[Tensor, Discrepancy], ends: Iterable[Tensor]) -> Entry:
    """Return the report's entries for the steps on the way to these tensors. Without a difference, none."""
    if not (differing := _differing(found, ends)):
        return {}
    start, *later = differing
    steps = {"starts": _step(walk, start, 0, found[start])}
    # Against the worst so far, as a mask's large values make the noise of a tensor seem to vanish.
    worst, steepest = found[start].noise_ratio if start.is_float else 0, LEAST_GROWTH
    for tensor in later:
        noise = found[tensor].noise_ratio
        if tensor.is_float and noise > worst:
            if noise > FLOAT32.noise and worst and noise / worst > steepest:
                steps["grows"], steepest = _step(walk, tensor, worst, found[tensor]), noise / worst
            worst = noise
    return steps


def rows(steps: Entry) -> list[tuple[str, str]]:
    """Return the rows of a table for what `trace` has returned."""
    return [(f"{verb} in", _in_words(step)) for verb, step in steps.items()]


def kernel_types(kernels: Sequence[Node]) -> list[str]:
    return [kernel.op_type for kernel in kernels if not kernel.only_converts] or ["a conversion"]


def _differing(found: Mapping[Tensor, Discrepancy], ends: Iterable[Tensor]) -> list[Tensor]:
    behind = reachable(ends, lambda tensor: operands(tensor.producer))
    differing = {t for t in behind if t in found and (found[t].max_abs or not found[t].passed)}
    return [t for t in behind[0].scope.graph.tensors.values() if t in differing] if differing else []


def _step(walk: ModelComparison, tensor: Tensor, noise_before: float, found: Discrepancy) -> Entry:
    ours, theirs = walk.kernels_of(tensor)
    sources = (name for kernel in ours for name in kernel.source_names or kernel.names)
    return {
        "tensor": tensor.name,
        "node": tensor.producer and tensor.producer.name,
        "source_nodes": list(dict.fromkeys(sources)),
        "kernels": kernel_types(ours),
        "reference_kernels": kernel_types(theirs),
        "input_snr_db": decibels(noise_before),
        "output_snr_db": found.snr_db,
    }


def _in_words(step: Entry) -> str:
    place = step["node"]
    if len(step["source_nodes"]) > 1:
        place = f"the {text.count(len(step['source_nodes']), 'node')} up to {place}"
    before, after = (spell_figure("snr_db", float(step[key])) for key in ("input_snr_db", "output_snr_db"))
    kernels = spell_kernels(step["kernels"], step["reference_kernels"])
    return f"{kernels}, for {place}: from {before} to {after}"
