"""Naming a provider's shortcut in precision, such as TF32, as the cause of a difference."""

from collections.abc import Mapping
from dataclasses import replace

from lar.context.run import Run
from lar.errors import EngineError
from lar.experiment.switches import difference
from lar.judging.rounding import shortcut_in_use
from lar.models.base import Model
from lar.references.model import ReferenceModel
from lar.tensors import Tolerance, Value


def explain_shortcut(
    run: Run, model: Model, inputs: Mapping[str, Value], expected: Mapping[str, Value], flag: str
) -> list[str]:
    """Run the model again without the shortcut, and return lines on what that does to its outputs.

    `flag` is the one that gives the model a provider option.
    """
    if not (shortcut := shortcut_in_use(model.engine)):
        return []
    options = " ".join(f"--{flag} {key}={value}" for key, value in shortcut.options.items())
    switch = options or f"{shortcut.variable}=0 in the environment"
    untried = f"To rule {shortcut.name} out, run lar with {switch}."
    if not (shortcut.options and expected):
        return [shortcut.explanation, untried]
    engine = replace(model.engine, provider_options={**model.engine.provider_options, **shortcut.options})
    try:
        with ReferenceModel(run, model.path, engine) as precise:
            with_it, without = model.outputs_for(inputs), precise.model.outputs_for(inputs)
    except EngineError:
        return [shortcut.explanation, untried]
    if difference(with_it, without, Tolerance(atol=0)) is None:
        return []
    if difference(expected, without, run.tolerance):
        return [f"{shortcut.name} adds to the error, but the outputs differ with {options} too."]
    if difference(expected, with_it, run.tolerance):
        return [f"{shortcut.name} is the cause: with {options}, the outputs agree.", shortcut.explanation]
    return [f"{shortcut.name} changes this model's values. {untried}", shortcut.explanation]
