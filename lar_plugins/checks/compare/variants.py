"""Trying further generated inputs, where the first set may hide a difference."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lar import EngineError, Finding, InputVariant, Model, ModuleSource, Run, UsageError
from lar.inputs.trial import try_inputs
from lar.judging import Items
from lar.references.named import NamedReference
from lar.tensors import Value
from lar_plugins.checks.compare.modules import describe_breakage
from lar_plugins.checks.compare.result import ONE_SIDED

Values = Mapping[str, Value]

MAX_KEPT_BYTES = 150e6
"""A model with more weights is loaded anew for each set, so that the two sides never share memory."""


class TriedSet(NamedTuple):
    """A set that both sides have run."""

    label: str
    inputs: Values
    ours: Values
    theirs: Values
    items: Items


class VariantTrials:
    def __init__(self, run: Run, check: str, reference: NamedReference) -> None:
        self._run, self._check, self._reference = run, check, reference
        self.keeps_sessions = run.model.facts().parameter_bytes < MAX_KEPT_BYTES
        self.entries: list[dict[str, Any]] = []
        """What became of each variant, for the report."""

    def run_both(self, variant: InputVariant) -> TriedSet | None:
        """Return the variant's first candidate that both sides run. If only one does, that is a failure."""
        run, reference, reason = self._run, self._reference, ""
        entry: dict[str, Any] = {"purpose": variant.purpose, "detail": "", "compared": False, "reason": None}
        for detail, inputs in variant.candidates:
            label = f"{variant.purpose} ({detail})" if detail else variant.purpose
            try:
                fed = reference.feed(inputs)
            except UsageError:
                reason = reason or f"{reference.spec} takes no such shapes"
                continue
            theirs, ours = self._attempt(reference.model, fed), self._attempt(run.model, inputs)
            if isinstance(ours, EngineError) and isinstance(theirs, EngineError):
                reason = reason or "both models fail on it"
            elif isinstance(theirs, EngineError) and (
                reference.is_function or isinstance(reference.model, ModuleSource)
            ):
                # An export may well take more than its source.
                reason = reason or f"{reference.spec} fails on it"
            elif isinstance(ours, EngineError) or isinstance(theirs, EngineError):
                self.entries.append(entry | {"detail": detail, "reason": ONE_SIDED})
                run.add_finding(
                    explain(replace(self._one_sided(inputs, ours, theirs), check=self._check), label)
                )
                return None
            elif _has_nan(ours) and _has_nan(theirs):
                reason = reason or "both models give NaN on it"
            else:
                self.entries.append(entry | {"detail": detail, "compared": True})
                number = len(self.entries)
                items = Items(range(number, number + 1), f"generated inputs with {label}")
                return TriedSet(label, inputs, ours, theirs, items)
        if reason:
            self.entries.append(entry | {"reason": reason})
            run.note(f"the comparison leaves out the set with {variant.purpose}, as {reason}")
        return None

    def _attempt(self, model: Model, inputs: Values) -> Values | EngineError:
        try:
            return try_inputs(self._run, model, inputs)
        finally:
            if not self.keeps_sessions:
                model.release()

    def _one_sided(self, inputs: Values, ours: Values | EngineError, theirs: Values | EngineError) -> Finding:
        spec = self._reference.spec
        if isinstance(ours, EngineError):
            return describe_breakage(self._run, spec, inputs, ours)
        assert isinstance(theirs, EngineError)
        message = f"{spec} fails on inputs on which the model runs"
        return Finding("compare", "error", message, details=theirs.details, data={"reference": spec})


def explain(finding: Finding, label: str) -> Finding:
    """Say of a finding that it came from a variant, and how to do without those."""
    lines = [
        f"That was on generated inputs with {label}.",
        "If the model never sees such inputs, say what it does see with --input_range, --dim or --input.",
    ]
    return replace(finding, details=[*finding.details, *lines], data={**finding.data, "input_variant": label})


def _has_nan(outputs: Values) -> bool:
    return any(isinstance(value, np.ndarray) and bool((value != value).any()) for value in outputs.values())
