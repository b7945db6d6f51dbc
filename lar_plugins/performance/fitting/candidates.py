"""Opening the model with other settings, and making sure that it still gives the same outputs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from lar import Alternative, Engine, Model, ReferenceModel, Run
from lar.judging.rounding import shortcut_in_use
from lar.tensors import Discrepancy, Value

SPINNING = {"session.force_spinning_stop": "0"}
"""Each session is timed as it would run alone, with the spinning that a reference usually lacks."""

Offer: TypeAlias = tuple[str, Alternative]
"""The name of a setting, and a value for it."""


class Winner(NamedTuple):
    """What goes into the flag file."""

    flags: Sequence[tuple[str, str]]
    remark: str


class Candidates:
    def __init__(self, run: Run) -> None:
        self._run = run

    def open_default(self) -> Model:
        """Return the model with the run's own settings. The others are held to its outputs."""
        default = self.open(self._run.engine)
        self._truth = self.outputs(default)
        return default

    def open(self, engine: Engine) -> Model:
        reference = ReferenceModel(self._run, engine=replace(engine, config=SPINNING | engine.config))
        reference.load()
        return reference.model

    def fault(self, model: Model) -> str | None:
        """Return the reason why a model cannot stand for the default, if there is one."""
        for expected, actual in zip(self._truth, self.outputs(model), strict=True):
            for name, value in expected.items():
                if not (found := Discrepancy(self._run.tolerance).add(value, actual[name])).passed:
                    shortcut = shortcut_in_use(model.engine)
                    cause = f", with {shortcut.name} on" if shortcut else ""
                    return f"{name} differs" + ("" if found.mismatch else f" by {found.max_rel:.3g}{cause}")
        return "it takes no node" if model.ignores_device else None

    def outputs(self, model: Model) -> list[dict[str, Value]]:
        """Return a model's outputs on the first two input sets.

        These runs also warm it up. Random operators repeat their draws in a fresh session.
        """
        return [model.timed_outputs_for(inputs) for inputs in (self._run.inputs.sets * 2)[:2]]
