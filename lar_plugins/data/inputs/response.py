"""Finding generated inputs that the model responds to, for the checks that judge its values."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lar import EngineError, Inference, Run, UsageError
from lar.judging.blanks import RESPONSES
from lar.judging.evidence import Evidence, OutputSpan, arrays_of, as_numbers
from lar.tensors import Value
from lar_plugins.data.inputs.choices import InputChoice, Options
from lar_plugins.data.inputs.generator import Completion, InputGenerator
from lar_plugins.data.inputs.recipes import PICTURE, VOICE, constant

ROUNDING = 1e-6
"""A change of less than this share of an output's largest value is no response."""
FAINT, GAIN = 0.1, 5
"""A model takes bytes if its response to a picture is this faint, and so many times as strong with bytes."""
LABEL_DRAWS = 8

Values = Mapping[str, Value]


class Response(NamedTuple):
    """What a choice has led to."""

    choice: InputChoice
    responses: Mapping[str, float]
    """For each output, the change from one input set to another, over the spread of its values."""
    lively: frozenset[str]
    """The outputs that respond, and are not blank."""

    @property
    def strength(self) -> float:
        return max(self.responses.values(), default=0)


class ResponseSearch:
    """A search that takes two or three runs for a model that responds at once, and about 25 at the most."""

    def __init__(self, run: Run, generator: InputGenerator, given: Values, infer: Inference) -> None:
        self._run, self._generator, self._given, self._infer = run, generator, given, infer
        self._names = [port.name for port in run.model.signature.outputs]
        self._seen, self._draws = Evidence(), itertools.count(1)

    def choose(self, first: Completion) -> InputChoice:
        """Return the most realistic inputs that the model takes, or others if it does not respond to them."""
        options, choice, outputs = Options(self._generator, first), InputChoice(), None
        for alternatives in options.realistic():
            for changed in map(choice.then, alternatives):
                if self._admits_greatest(changed, choice) and (found := self._outputs(changed)):
                    choice, outputs = changed, found
                    break
        # An error or a NaN on the plain inputs is for the checks to report, and not for a search to evade.
        if not (best := self._try(choice, outputs)):
            return choice
        change = options.bytes_for_pictures(choice) if best.strength < FAINT else None
        louder = self._try(choice.then(change)) if change else None
        if louder and louder.strength >= max(FAINT, GAIN * best.strength) and louder.lively >= best.lively:
            best = louder
        spreads = self._seen.spreads
        scores = {name for name in self._names if not spreads[name].is_label or not spreads[name].size}
        wanted = scores or set(self._names)
        for change in options.remedies(choice):
            if wanted <= best.lively:
                break
            trial = (
                louder if louder and louder.choice == choice.then(change) else self._try(choice.then(change))
            )
            if trial and trial.lively & wanted > best.lively & wanted:
                best = trial
        # Two draws may well be of one class, so a label has responded if any trial has changed it.
        for _ in range(0 if scores else LABEL_DRAWS):
            if not any(spread.varies for spread in spreads.values()):
                self._outputs(best.choice.as_noise(), next(self._draws))
        self._run.stash[RESPONSES] = {
            name: bool(response) or (spreads[name].is_label and spreads[name].varies)
            for name, response in best.responses.items()
        }
        return best.choice

    def _admits_greatest(self, changed: InputChoice, known: InputChoice) -> bool:
        """Return whether the model takes the greatest of newly chosen codes, which a draw may not have."""
        new = {name: each for name, each in changed.recipes.items() if name not in known.recipes}
        ends = {name: constant(each.high) for name, each in new.items() if each.role not in (PICTURE, VOICE)}
        return not ends or bool(self._outputs(changed.then(InputChoice(recipes=ends))))

    def _try(self, choice: InputChoice, outputs: Values | None = None) -> Response | None:
        """Set a choice's outputs against those for noise of the same range, if both can be had."""
        if not (outputs := outputs or self._outputs(choice)):
            return None
        if not (others := self._outputs(choice.as_noise(), next(self._draws))):
            return None
        responses = {name: _response(outputs[name], others[name]) for name in outputs}
        is_squashed = not {"Sigmoid", "Tanh"}.isdisjoint(self._generator.survey.op_types or ())
        spreads = {name: OutputSpan.of(outputs[name]) for name, response in responses.items() if response}
        blank = {n for n, s in spreads.items() if s.void or s.is_zero or (is_squashed and s.is_at_a_limit)}
        return Response(choice, responses, frozenset(spreads.keys() - blank))

    def _outputs(self, choice: InputChoice, draw: int = 0) -> Values | None:
        """Return the outputs, unless the model refuses the inputs or gives NaN or +inf. -inf is a mask."""
        try:
            inputs = self._inputs(choice, draw)
            # Inputs that can have only one value leave the model nothing to respond to.
            if draw and not any(map(_response, inputs.values(), self._inputs(choice, 0).values())):
                return None
            outputs = dict(zip(self._names, self._infer({**self._given, **inputs}), strict=True))
        except (EngineError, UsageError):
            if self._run.engine.is_cancelled:
                raise
            return None
        if not all((_flat(value) < np.inf).all() for value in outputs.values()):
            return None
        self._seen.add_all(outputs)
        return outputs

    def _inputs(self, choice: InputChoice, draw: int) -> Values:
        given = self._given
        return self._generator.complete(
            given, given, sizes=choice.sizes, chosen=choice.recipes, draw=draw
        ).values


def _flat(value: Value) -> np.ndarray:
    parts = [as_numbers(part) for part in arrays_of(value)]
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])


def _response(one: Value, other: Value) -> float:
    """Return the distance between two values, in units of their own spread. It is 0 for mere rounding."""
    a, b = _flat(one), _flat(other)
    if a.shape != b.shape:
        return 1.0
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[finite].astype(np.float64), b[finite].astype(np.float64)
    with np.errstate(all="ignore"):
        if not a.size or np.abs(a - b).max() <= ROUNDING * np.abs(a).max():
            return 0.0
        return float(np.sqrt(np.mean((a - b) ** 2)) / (max(a.std(), b.std()) or np.abs([a, b]).max()))
