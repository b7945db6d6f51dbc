"""Saying why a step differs from the whole pass: its padding, the optimiser, or a node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lar import EngineError, Finding, text
from lar.generation.decoding import Decoding
from lar.generation.export import Export
from lar.generation.judge import StepJudge
from lar.generation.model import LanguageModel
from lar.generation.roles import Role
from lar.generation.situations import SituationFault
from lar.graph import Tensor, modules
from lar.judging import error_at
from lar.models.stepped import Call, CallObserver
from lar.tensors import Array, Value
from lar_plugins.checks.cache.origin import find_origin, unread
from lar_plugins.checks.cache.result import CHECK

STEPS = "steps"


class Mismatch(NamedTuple):
    step: int
    """The first that differs."""
    row: int
    error: float
    steps: int
    """How many differ."""
    decoding: Decoding


@dataclass
class Explanation:
    call: Call
    lines: list[str] = field(default_factory=list)
    tensor: Tensor | None = None
    places: Sequence[str] = ()
    suspects: Sequence[str] = ()
    """The nodes before the tensor's whose results could not be compared."""

    def rows(self) -> list[tuple[str, str]]:
        """Return the rows of a finding that say where the difference starts."""
        if not (self.tensor and (node := self.tensor.producer)):
            return []
        differs = "is known to differ" if self.suspects else "differs"
        first = ("node", f"{node.name} ({node.op_type}) is the first whose result {differs}")
        place = text.labelled("in", self.places)
        return [first, *modules.rows(node.module), ("tensor", self.tensor.label), *place]

    def as_fault(self, message: str, error: float, judge: StepJudge, advice: str) -> SituationFault:
        lines = [*text.table([("error", judge.spell(error)), *self.rows()], indent=0), *self.lines, advice]
        node, name = (self.tensor.producer, self.tensor.name) if self.tensor else (None, None)
        return SituationFault(message, self.call, lines, node, name, error)


def describe_mismatch(
    model: LanguageModel, inputs: Mapping[str, Value], mismatch: Mismatch, judge: StepJudge, iteration: int
) -> tuple[Call, Finding]:
    """Return the call that went wrong, and the finding."""
    found = _explain(model, inputs, mismatch, judge)
    tensor, node = found.tensor, found.tensor.producer if found.tensor else None
    where = f" in sequence {mismatch.row}" if len(mismatch.decoding.texts) > 1 else ""
    steps = f"{mismatch.steps:,} of {model.new_tokens:,} differ{where}"
    rows = [("error", judge.spell(mismatch.error)), ("steps", steps), *found.rows()]
    message = f"the logits of step {mismatch.step} differ from those of one pass over the whole text"
    advice = "--repro DIR saves that step's inputs, with its cache."
    lines = [*text.table(rows, indent=0), *found.lines, advice]
    data = {"situation": STEPS, "sequence": mismatch.row, "error": mismatch.error, "suspects": found.suspects}
    return found.call, error_at(CHECK, message, tensor.name if tensor else None, node, iteration, lines, data)


def explain_call(
    model: LanguageModel, call: Call, logits: Array, whole: Call, judge: StepJudge
) -> Explanation:
    """Find where a call on a cache parts from the whole pass, which has given these logits."""
    found, export = Explanation(call), model.export
    if idle := unread(call, [state.port.name for state in export.states], export.decoder.logits):
        names = text.listing(idle, 2)
        found.lines.append(f"The logits do not depend on {names}, so that cache is never read.")
    return _with_origin(model, found, _in_same_nodes(export, call, whole, logits[-1], judge), judge)


def _explain(
    model: LanguageModel, inputs: Mapping[str, Value], mismatch: Mismatch, judge: StepJudge
) -> Explanation:
    """Find the cause. The row is run again alone on the same tokens, so that no padding blurs it."""
    step, row = mismatch.step, mismatch.row
    tokens = mismatch.decoding.texts[row][:-1]
    upto = tokens[: len(tokens) - (model.new_tokens - 1 - step)]
    alone = {name: np.asarray(value)[row : row + 1] for name, value in inputs.items()}
    call, logits = _replay(model, alone, [mismatch.decoding.texts[row]], step)
    found = Explanation(call)
    if np.isnan(logits).any():
        found.lines.append("The logits hold NaN. --range inf names the node at which that starts.")
        return found

    def whole_pass(tokens: Sequence[int]) -> tuple[Call, Array]:
        return _last_call(lambda observe: model.decoding(alone, observe=observe).whole_pass(0, tokens))

    whole_call, whole = whole_pass(upto)
    if judge.agrees(whole[-1], logits[0]):
        longer_call, longer = whole_pass(tokens)
        if len(longer) == len(tokens) and not judge.agrees(longer[len(upto) - 1], logits[0]):
            found.lines.append("The whole pass lets a token see the later ones, so its mask is not causal.")
            return _with_origin(model, found, longer_call, judge, against=whole_call)
        if len(mismatch.decoding.texts) > 1:
            found.call = _replay(model, inputs, mismatch.decoding.texts, step, row)[0]
            why = "The sequence is right by itself, so the model mishandles a batch or its padding."
        else:
            why = "The step is right on a copy of the cache, so keeping it in the engine goes wrong."
        found.lines.append(why)
        return found

    return explain_call(model, call, whole, whole_call, judge)


def _in_same_nodes(export: Export, step: Call, whole: Call, logits: Array, judge: StepJudge) -> Call:
    """Return the whole pass as a call of the step's own file and branch, if that gives these logits too.

    Then each tensor has a counterpart, and not only those whose names mean the same in both.
    """
    decoder = export.decoder
    if not export.has_own_start:
        return whole
    made = (port.name for role, port in decoder.roles.items() if role is not Role.SWITCH)
    inputs = {**step.inputs, **{name: whole.inputs[name] for name in made if name in whole.inputs}}
    inputs |= {state.port.name: state.empty(1) for state in export.states if not state.is_cross}
    if place := decoder.roles.get(Role.CACHE_POSITION):
        length = np.asarray(inputs[decoder.roles[Role.TOKENS].name]).shape[1]
        inputs[place.name] = np.arange(length, dtype=np.asarray(step.inputs[place.name]).dtype)
    assert decoder.logits
    with suppress(EngineError):
        result = np.asarray(step.model.outputs_for(inputs)[decoder.logits.name])
        if judge.agrees(logits, result.reshape(-1, result.shape[-1])[-1]):
            return Call(whole.label, step.model, inputs)
    return whole


def _with_origin(
    model: LanguageModel, found: Explanation, whole: Call, judge: StepJudge, against: Call | None = None
) -> Explanation:
    """Add the first node that differs. `against` is a shorter whole pass, which takes the step's place."""
    call = against or found.call
    logits = next(part.logits for part in model.export.parts if part.model is call.model)
    assert logits
    with suppress(EngineError):
        origin = find_origin(call, whole, logits.name, judge.limit, is_prefix=against is not None)
        if origin is None:
            found.lines.append("Without optimisation the two agree, so a lower --opt_level may avoid it.")
            return found
        found.tensor, found.suspects = origin.tensor, [node.name for node in origin.unseen]
        files = [call.model.path.name] if len(model.files) > 1 else []
        found.places = [*files, *origin.tensor.place()]
        if origin.caches:
            names = text.listing(origin.caches, 2)
            found.lines.append(f"The node reads {names}, which an earlier step has left.")
        if origin.unseen:
            names = text.listing([f"{node.name} ({node.op_type})" for node in origin.unseen], 3)
            found.lines.append(f"The cause may also be a node before it that could not be compared: {names}")
    return found


def _replay(
    model: LanguageModel, inputs: Mapping[str, Value], texts: Sequence[Sequence[int]], step: int, row: int = 0
) -> tuple[Call, Array]:
    def run(observe: CallObserver) -> Array:
        steps = model.decoding(inputs, stops=False, observe=observe, along=texts).steps()
        return next(each.logits for each in steps if each.number == step)

    return _last_call(run, lambda call: row in call.data.get("sequences", (row,)))


def _last_call(
    run: Callable[[CallObserver], Array], counts: Callable[[Call], bool] = lambda call: True
) -> tuple[Call, Array]:
    last: list[Call] = []

    @contextmanager
    def keep(call: Call) -> Iterator[None]:
        last[:] = [call] if counts(call) else last
        yield

    logits = run(keep)
    return last[0], logits
