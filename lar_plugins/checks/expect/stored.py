"""Reading --expect against a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lar import GraphModel, Run, UsageError, text
from lar.shared import keys
from lar.tensors import ExpectationReader, Expected, read_sets

if TYPE_CHECKING:
    from lar.graph import Tensor

ExpectedSet = dict[str, Expected]


def tensors_by_name(run: Run) -> dict[str, Tensor]:
    """By key, which is the name unless that repeats or is in a function. A unique plain name works too."""
    if not isinstance(run.model, GraphModel):
        return {}
    tensors = run.model.graph.tensors
    namesakes: dict[str, list[Tensor]] = {}
    for tensor in tensors.values():
        namesakes.setdefault(tensor.name, []).append(tensor)
    return {name: found[0] for name, found in namesakes.items() if len(found) == 1} | tensors


@contextmanager
def reading(run: Run, tensors: dict[str, Tensor]) -> Iterator[ExpectationReader]:
    """Yield a reader of expected values, and say of an error in the block that it is about --expect."""
    outputs = {port.name: port for port in run.model.visible.outputs}
    inner = {name: replace(tensor.port, name=name) for name, tensor in tensors.items()}
    # A file need not declare an output's type.
    ports = inner | {name: port for name, port in outputs.items() if port.dtype or name not in inner}
    try:
        yield ExpectationReader(
            ports, outputs, run.note, run.stash[keys.PREPROCESSING], _class_labels(tensors, outputs)
        )
    except UsageError as error:
        is_closed = not tensors and "no output or tensor" in error.message
        advice = (
            [f"On {run.model.flavour} only outputs can be checked. {run.model.way_out}"] if is_closed else []
        )
        raise UsageError(f"--expect: {error.message}", *error.details, *advice) from error


def _class_labels(tensors: dict[str, Tensor], outputs: Iterable[str]) -> dict[str, list[Any]]:
    """The engine sorts a map's keys, so only the ZipMap node knows the order of the model's classes."""
    labels = {}
    for name in filter(tensors.__contains__, outputs):
        node = tensors[name].producer
        while node and node.op_type == "Identity" and node.inputs[0]:
            node = node.inputs[0].producer
        if node and node.op_type == "ZipMap":
            words = [word.decode(errors="replace") for word in node.attribute("classlabels_strings", ())]
            labels[name] = words or list(node.attribute("classlabels_int64s", ()))
    return labels


def read_expected(run: Run, tensors: dict[str, Tensor]) -> list[ExpectedSet]:
    """One set for each input set."""
    with reading(run, tensors) as reader:
        sets, _ = read_sets(run.flags["expect"], reader)
    if len(sets) != len(run.inputs.sets):
        given = (
            f"{text.count(len(sets), 'set')} of values for {text.count(len(run.inputs.sets), 'input set')}"
        )
        raise UsageError(f"--expect gives {given}", "Give a file or a folder for each, and --input likewise.")
    return sets
