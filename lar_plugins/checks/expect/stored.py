"""Reading --expect against a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from lar import GraphModel, Run, UsageError, text
from lar.references.classes import class_labels
from lar.references.named import OF_AN_ENGINE
from lar.tensors import ExpectationReader, Expected, Port, named_paths, read_sets
from lar.tensors.read import open_named
from lar.tensors.tables.layout import plain_name

if TYPE_CHECKING:
    from lar.graph import Tensor

ExpectedSet = dict[str, Expected]

ARCHIVES = (".npz", ".safetensors")


def tensors_by_name(run: Run) -> dict[str, Tensor]:
    """Return the tensors by key, which is the name unless that repeats or is in a function.

    A unique plain name works too.
    """
    if not isinstance(run.model, GraphModel):
        return {}
    tensors = run.model.graph.tensors
    namesakes: dict[str, list[Tensor]] = {}
    for tensor in tensors.values():
        namesakes.setdefault(tensor.name, []).append(tensor)
    return {name: found[0] for name, found in namesakes.items() if len(found) == 1} | tensors


@contextmanager
def reading(run: Run, tensors: dict[str, Tensor], modules: Iterable[str] = ()) -> Iterator[ExpectationReader]:
    """Yield a reader of expected values, and say of an error in the block that it is about --expect."""
    outputs = {port.name: port for port in run.model.visible.outputs}
    inner = {name: replace(tensor.port, name=name) for name, tensor in tensors.items()}
    inner |= {name: Port(name, None, None) for name in modules}
    # A file need not declare an output's type.
    ports = inner | {name: port for name, port in outputs.items() if port.dtype or name not in inner}
    preprocessing, gap = run.inputs.preprocessing, partial(run.warn_of_gap, "expect")
    preprocessing.input_headings.update(plain_name(port.name) for port in run.model.signature.inputs)
    try:
        labels = {
            name: found for name in outputs if name in tensors and (found := class_labels(tensors[name]))
        }
        yield ExpectationReader(ports, outputs, run.note, preprocessing, labels, gap=gap)
    except UsageError as error:
        advice = []
        if not tensors and "no output or tensor" in error.message:
            advice.append(f"On {run.model.flavour} only outputs can be checked. {run.model.way_out}")
        for spec in run.flags["expect"]:
            if str(spec).startswith(OF_AN_ENGINE):
                advice.append(f"--expect takes stored values. For another engine, write --compare {spec}.")
        raise UsageError(f"--expect: {error.message}", *error.details, *advice) from error


def module_names(run: Run, tensors: dict[str, Tensor]) -> list[str]:
    """Return the entries of the files if they go by modules, which one that is no tensor's name shows.

    A module such as `relu` may have the name of an unrelated tensor, so a file cannot mix the two.
    """
    archives = (path for path in named_paths(run.flags["expect"]) if path.suffix.lower() in ARCHIVES)
    outputs = {port.name for port in run.model.visible.outputs}
    names = [
        name for path in archives if path.is_file() for name in open_named(path, {}) if name not in outputs
    ]
    if not (tensors and (others := set(names) - tensors.keys())):
        return []
    modules = filter(None, (tensor.module for tensor in tensors.values()))
    known = {f".{name}" for module in modules for name in (*module.callers, module.name) if name}
    # Either side may be wrapped in a further module.
    ends = {name[dot:] for name in known for dot, sign in enumerate(name) if sign == "."}
    is_module = (f".{name}" in ends or f".{name.partition('.')[2]}" in known for name in others)
    return list(dict.fromkeys(names)) if any(is_module) else []


def read_expected(run: Run, tensors: dict[str, Tensor], modules: Iterable[str]) -> list[ExpectedSet]:
    """Return a set of expected values for each input set."""
    with reading(run, tensors, modules) as reader:
        sets, _ = read_sets(run.flags["expect"], reader)
    if len(sets) != len(run.inputs.sets):
        wanted = text.count(len(run.inputs.sets), "input set")
        given = f"{text.count(len(sets), 'set')} of values for {wanted}"
        raise UsageError(f"--expect gives {given}", "Give a file or a folder for each, and --input likewise.")
    return sets
