"""The rule that a pass rests on values that could have shown a fault."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, reduce
from operator import or_
from typing import TYPE_CHECKING

import numpy as np

from lar import text
from lar.context.run import Run
from lar.errors import EngineError, UsageError
from lar.inputs.trial import try_inputs
from lar.judging.evidence import Evidence, OutputSpan
from lar.judging.masks import is_float
from lar.judging.roles import is_cache
from lar.models.mdl import GraphModel
from lar.onnxfile.wiring import REARRANGING
from lar.results.findings import Finding, first_error
from lar.stash import Key
from lar.tensors import Array, Value

if TYPE_CHECKING:
    from lar.graph import Graph, Tensor

RESPONSES: Key[dict[str, bool]] = Key(dict)
"""For each output that has been tried, whether it changes when the run's inputs give way to others."""

FEW = 16
"""So many labels, or items with one score each, may well be alike."""
NO_EVIDENCE = "no output could have shown a fault"
"""The summary of a check that lacks evidence."""
UNRESPONSIVE = "the same for other inputs"
_SHAPE_OPS = ("Shape", "Size", "ConstantOfShape", "EyeLike")
_SQUASHING_OPS = ("Sigmoid", "HardSigmoid", "Tanh")
_MOVING_OPS = REARRANGING | {"Cast", "Resize", "Slice"}


def require_evidence(run: Run, check: str, evidence: Evidence, *, is_required: bool = True) -> bool:
    """Keep a check from passing on outputs that could not have shown a fault. Return whether any could.

    If no output could, a required check fails and any other has a gap. Blank outputs beside one that could
    are a gap. Call this once, before the check's coverage is taken.
    """
    if run.interrupted or first_error(run.findings, check):
        return True
    blanks, has_evidence = find_blanks(run, evidence)
    if has_evidence:
        if blanks:
            run.warn_of_gap(check, f"{spell_blanks(blanks)}, so the {check} check learnt nothing from that")
        return True
    message = f"{spell_blanks(blanks)}, so the {check} check could not have seen a fault"
    advice = "Give real data with --input or --feed."
    if run.inputs.origins:
        advice = "Give data that the model responds to, scaled as it was in training."
    data = {"blank_outputs": blanks, **({} if is_required else {"gap": True})}
    run.add_finding(
        Finding(check, "error" if is_required else "warning", message, details=[advice], data=data)
    )
    return False


def find_blanks(run: Run, evidence: Evidence) -> tuple[dict[str, str], bool]:
    """Return the words for each blank output, and whether any other could have shown a fault.

    An output that is constant by design is neither, unless the model has only such.
    """
    spreads, design = evidence.spreads, Design(run)
    blanks = {name: why for name, spread in spreads.items() if (why := _why_blank(run, design, name, spread))}
    if not blanks and any(spread.varies and not spread.is_label for spread in spreads.values()):
        return {}, True
    computed = [name for name in spreads if not design.is_constant(name)]
    if not computed:
        voids = {name: spread.void for name, spread in spreads.items() if spread.void}
        return voids, len(voids) < len(spreads) or not spreads
    blanks = {name: blanks[name] for name in computed if name in blanks}
    main = [name for name in computed if not (is_cache(name) or design.is_input(name))] or computed
    # A label is what a model makes of blank scores too, and a count of 0 is what it makes of none.
    derived = {
        name
        for name, spread in spreads.items()
        if _is_few(run, spread) and (spread.is_label or spread.is_zero) and not spread.varies
        if any(design.share_an_input(name, blank) for blank in blanks)
    }
    rest = [name for name in main if name not in blanks and name not in derived]
    if any(spreads[name].varies for name in rest) or any(_responds(run, design, n, spreads[n]) for n in rest):
        return blanks, True
    return blanks | dict.fromkeys(rest, UNRESPONSIVE), False


def spell_blanks(blanks: Mapping[str, str]) -> str:
    """Return words such as `the outputs boxes and scores are empty`."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in blanks.items():
        by_reason.setdefault(reason, []).append(name)
    return ", and ".join(
        f"the outputs {text.listing(names, 3)} are {why}" if names[1:] else f"the output {names[0]} is {why}"
        for why, names in by_reason.items()
    )


class Design:
    """What the graph says of an output. A model that shows no graph says nothing."""

    def __init__(self, run: Run) -> None:
        self._model = run.model

    def is_constant(self, name: str) -> bool:
        """Return whether its values follow at most from the inputs' shapes, as those of anchors do."""
        if not self._model.visible.inputs:
            return True
        return (tensor := self._tensor(name)) is not None and tensor not in self._varying

    def is_input(self, name: str) -> bool:
        return (tensor := self._source(name)) is not None and tensor.kind == "input"

    def is_squashed(self, name: str) -> bool:
        tensor = self._source(name)
        return bool(tensor and tensor.producer and tensor.producer.op_type in _SQUASHING_OPS)

    def share_an_input(self, one: str, other: str) -> bool:
        if not ((first := self._tensor(one)) and (second := self._tensor(other))):
            return True
        return bool(self._varying.get(first, 0) & self._varying.get(second, 0))

    @cached_property
    def has_steps(self) -> bool:
        """Whether many inputs rightly give the very same scores, as those that end in one leaf of a tree."""
        return self._graph is not None and any("Tree" in node.op_type for node in self._graph.nodes)

    @cached_property
    def _graph(self) -> "Graph | None":
        model = self._model
        return model.graph if isinstance(model, GraphModel) and not model.is_stepped else None

    @cached_property
    def _varying(self) -> "dict[Tensor, int]":
        """Each tensor whose values follow from those of inputs, with a bit for each of these inputs."""
        assert self._graph
        main = self._graph.main
        inputs = (tensor for tensor in main.given if tensor.kind == "input")
        varying = {tensor: 1 << place for place, tensor in enumerate(inputs)}
        for node in (node for node in main.nodes if node.op_type not in _SHAPE_OPS):
            if sources := reduce(or_, (varying.get(tensor, 0) for tensor in node.needs), 0):
                varying |= dict.fromkeys(node.outputs, sources)
        return varying

    def _tensor(self, name: str) -> "Tensor | None":
        tensor = self._graph.tensors.get(name) if self._graph else None
        return tensor if tensor and tensor.scope.owner is None else None

    def _source(self, name: str) -> "Tensor | None":
        tensor = self._tensor(name)
        while tensor and tensor.producer and tensor.producer.op_type in _MOVING_OPS:
            tensor = tensor.producer.inputs[0]
        return tensor


def _is_few(run: Run, spread: OutputSpan) -> bool:
    """Return whether an output has had so few values that they may rightly all be the same."""
    sets = run.inputs.reader.iterations if run.inputs.reader else len(run.inputs.sets)
    return (spread.is_label or spread.size == 1) and spread.size * sets <= FEW


def _why_blank(run: Run, design: Design, name: str, spread: OutputSpan) -> str | None:
    if spread.void or (_is_few(run, spread) and (run.inputs.origins or spread.is_label)):
        return spread.void
    if spread.is_zero:
        return "all zero"
    return "saturated" if spread.is_at_a_limit and design.is_squashed(name) else None


def _responds(run: Run, design: Design, name: str, spread: OutputSpan) -> bool:
    """Return whether an output that a check has seen only one value of depends on the inputs."""
    known, model = run.stash[RESPONSES], run.model
    if run.inputs.origins and (_is_few(run, spread) or design.has_steps):
        return True  # That is the answer for the user's data, and other data may rightly have the same.
    if name not in known and not (model.mode_flag or model.is_stepped):
        known |= {
            other: has_changed for other, has_changed in _probe(run, name).items() if other not in known
        }
    return known.get(name, True)


def _probe(run: Run, wanted: str) -> dict[str, bool]:
    """Return what runs on other inputs show of the outputs. They end once the `wanted` one has changed."""
    seen, inputs = Evidence(), run.inputs.sets[0]
    for changed in _neighbours(inputs):
        with suppress(EngineError, UsageError):
            for tried in (changed,) if seen.spreads else (inputs, changed):
                if isinstance(outputs := try_inputs(run, run.model, tried), EngineError):
                    return {}
                seen.add_all(outputs)
                if (
                    wanted not in outputs
                    or OutputSpan.of(outputs[wanted]).shape != seen.spreads[wanted].shape
                ):
                    return {wanted: True}
            if seen.spreads[wanted].varies:
                return {name: True for name, spread in seen.spreads.items() if spread.varies}
    return {name: spread.varies for name, spread in seen.spreads.items()}


def _neighbours(inputs: Mapping[str, Value]) -> Iterator[dict[str, Value]]:
    """Yield other values for all inputs, near and then far, or nothing if there is no safe way to change one.

    Floats keep their signs, and other values only move or repeat, so that the model still takes them.
    A row of equal integers, such as a full mask, stays as it is beside an input that changes.
    """
    rng = np.random.default_rng(0)
    for reach in (1.5, 8):
        changed: dict[str, Value] = {}
        for name, value in inputs.items():
            if not isinstance(value, np.ndarray):
                return
            if is_float(value):
                factors = reach ** rng.uniform(-1, 1, value.shape).astype(np.float32)
                with np.errstate(all="ignore"):
                    changed[name] = np.asarray(
                        np.where(value == 0, factors / 8, value * factors), value.dtype
                    )
            else:
                # A pooling over tokens does not mind their order.
                changed[name] = np.roll(value, 1) if reach < 2 else _repeating(value)
                if value.size == 1:
                    return
        if all(np.array_equal(np.asarray(changed[name]), np.asarray(inputs[name])) for name in inputs):
            return
        yield changed


def _repeating(values: Array) -> Array:
    """Return as many values, taken from the first third of them, or from the last if those are all alike."""
    flat = np.ravel(values)
    third = len(flat) // 3 + 1
    start = flat[:third]
    return np.resize(start if (start != flat[:1]).any() else flat[-third:], values.shape)
