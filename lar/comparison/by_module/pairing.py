"""Settling which tensor stands for each value of the reference.

The graph's structure proposes, and the values dispose. A tensor that agrees is a match wherever it lies. One
that differs counts only if the structure points to it, and if the difference is either slight or carried on.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from lar.comparison.by_module.agreement import Agreement, are_of_one_kind, measure
from lar.comparison.by_module.claims import Claim
from lar.graph import FetchedTensor, Graph, Tensor
from lar.inputs.frozen import SHAPE_OPS
from lar.models.sources import ModuleCall
from lar.tensors import Array, Tolerance

SAMPLE = 32
NEAR = 1e-4
"""A tensor with less noise than this is paired with a value by its elements alone."""
SLIGHT = 0.05
"""A tensor with less noise than this is the module's own, as no other would come so near."""


@dataclass(eq=False)
class ValuePair:
    """A tensor, and the value that it should have."""

    claim: Claim
    tensor: Tensor
    shape: tuple[int, ...]
    """The tensor's, which may be folded otherwise than the value."""
    agreement: Agreement
    is_step_missing: bool = False
    """Whether the tensor has an earlier value, so that the graph lacks what the reference does after that."""
    folded: list[ModuleCall] = field(default_factory=list)

    @property
    def is_plain(self) -> bool:
        """Whether it is the one output of a leaf that has nodes of its own."""
        claim = self.claim
        return claim.is_sole and claim.is_leaf and not (self.is_step_missing or claim.is_borrowed)

    @property
    def is_reshaped(self) -> bool:
        return self.shape != self.claim.value.shape and not self.agreement.discrepancy.mismatch

    def measure(self, actual: Array, tolerance: Tolerance) -> Agreement:
        value = self.claim.value
        return measure(value, actual.reshape(value.shape) if self.is_reshaped else actual, tolerance)

    @property
    def place(self) -> float:
        """Its place in the graph. A missing step would come just after the tensor."""
        return self.tensor.main_position + (0.5 if self.is_step_missing else 0)


class Pairing:
    def __init__(self, claims: Sequence[Claim], tolerance: Tolerance) -> None:
        self._claims, self._tolerance = claims, tolerance
        self._claims_on: defaultdict[Tensor, list[Claim]] = defaultdict(list)
        by_shape: defaultdict[tuple[int, ...], dict[int, Array]] = defaultdict(dict)
        for claim in claims:
            for tensor in claim.tensors:
                self._claims_on[tensor].append(claim)
            # A value of few distinct elements, such as a mask, is too easily met by chance.
            if claim.value.dtype.kind == "f" and len(set(_sample(claim.value).tolist())) > 1:
                by_shape[claim.value.shape][id(claim.value)] = claim.value
        self._samples = {
            shape: (list(values.values()), np.stack([_sample(value) for value in values.values()]))
            for shape, values in by_shape.items()
        }
        self._proposed: defaultdict[Claim, list[ValuePair]] = defaultdict(list)
        self._found: defaultdict[int, dict[Tensor, Agreement]] = defaultdict(dict)
        """The tensors that agree with each value, by the value's identity."""
        self.folded: list[ModuleCall] = []
        """The modules whose own output no tensor has, as the exporter has merged them with the next."""
        self.doubtful: list[ValuePair] = []
        """The leaves whose tensors have other values, though the tensors after them agree."""

    def see(self, fetched: FetchedTensor) -> None:
        tensor, _, actual = fetched
        if not isinstance(actual, np.ndarray):
            return
        known: dict[int, Agreement] = {}

        def agreement(value: Array) -> Agreement:
            if id(value) not in known:
                shaped = actual.reshape(value.shape) if actual.size == value.size else actual
                known[id(value)] = measure(value, shaped, self._tolerance)
            return known[id(value)]

        for claim in self._claims_on.get(tensor, ()):
            value = claim.value
            if are_of_one_kind(value, actual) and (value.size == actual.size or claim.is_sole):
                self._proposed[claim].append(ValuePair(claim, tensor, actual.shape, agreement(value)))
        if actual.dtype.kind == "f" and actual.shape in self._samples:
            values, samples = self._samples[actual.shape]
            with np.errstate(all="ignore"):
                is_near = np.abs(samples - _sample(actual)).max(1) <= 1e-3 * np.abs(samples).max(1)
            for value in (values[row] for row in np.flatnonzero(is_near)):
                if (found := agreement(value)).noise < (NEAR * 10 if found.holds else NEAR):
                    self._found[id(value)][tensor] = found

    def settle(self, graph: Graph, fixed: Sequence[ValuePair]) -> list[ValuePair]:
        """Return the pairs in the order of the graph. The `fixed` ones, of the outputs, are beyond doubt."""
        pairs = [pair for own in _by_tensor(self._choose()).values() for pair in self._reconcile(own)]
        taken = {pair.tensor for pair in pairs if not pair.is_step_missing}
        pairs += (pair for pair in fixed if pair.tensor not in taken or _is_news(pair, pairs))
        pairs.sort(key=lambda pair: pair.place)
        mismatches = _mismatches(graph, pairs, set(fixed))
        self.doubtful = [pair for pair in pairs if pair in mismatches and pair.is_plain]
        return [pair for pair in pairs if pair not in mismatches]

    def _choose(self) -> Iterator[ValuePair]:
        """Yield the best tensor for each claim. Two values of one call cannot have the same."""
        held = {
            (claim.call, claim.is_input, pair.tensor)
            for claim, pairs in self._proposed.items()
            for pair in pairs
            if pair.agreement.holds
        }
        for claim in self._claims:
            proposed = self._proposed[claim]
            if agreeing := [pair for pair in proposed if pair.agreement.holds]:
                yield min(agreeing, key=lambda pair: pair.agreement.noise)
                continue
            is_judged = claim.is_sure and (claim.value.dtype.kind == "f" or not claim.is_input)
            role = claim.call, claim.is_input
            free = [pair for pair in proposed if not pair.is_reshaped and (*role, pair.tensor) not in held]
            best = min(free, key=lambda pair: pair.agreement.noise) if free and is_judged else None
            # An earlier tensor of that value does not excuse what the module's nodes then do to it.
            since = best.tensor.main_position if best else -math.inf
            found = self._found[id(claim.value)]
            later = min(
                (t for t in found if t.main_position > since), key=lambda t: found[t].noise, default=None
            )
            if later and not (best and best.agreement.noise < NEAR):
                yield ValuePair(claim, later, claim.value.shape, found[later])
            elif best:
                yield best

    def _reconcile(self, pairs: Sequence[ValuePair]) -> Iterator[ValuePair]:
        """Yield what remains of the claims on one tensor. A value's first is of its innermost module."""
        by_value: dict[int, ValuePair] = {}
        for pair in sorted(pairs, key=lambda pair: (pair.claim.is_input, pair.claim.is_borrowed)):
            by_value.setdefault(id(pair.claim.value), pair)
        distinct = sorted(by_value.values(), key=lambda pair: pair.claim.time)
        outputs = [pair for pair in distinct if not pair.claim.is_input]
        agreeing = [pair for pair in distinct if pair.agreement.holds]
        borrowed = [pair for pair in outputs if pair.claim.is_borrowed]
        main = (agreeing or borrowed or [min(outputs or distinct, key=lambda pair: pair.agreement.noise)])[-1]
        is_merged = bool(agreeing or borrowed)
        earlier = (p for p in outputs if is_merged and p.claim.time < main.claim.time and p not in agreeing)
        main.folded = [*(pair.claim.call for pair in earlier), *main.claim.folded]
        self.folded += main.folded
        yield from agreeing or [main]
        for pair in distinct:
            if agreeing and pair.claim.time > main.claim.time:
                pair.is_step_missing = True
                yield pair
                return


def _by_tensor(pairs: Iterable[ValuePair]) -> defaultdict[Tensor, list[ValuePair]]:
    groups: defaultdict[Tensor, list[ValuePair]] = defaultdict(list)
    for pair in pairs:
        groups[pair.tensor].append(pair)
    return groups


def _is_news(pair: ValuePair, pairs: Iterable[ValuePair]) -> bool:
    """Return whether an output differs although its tensor is right for the last module."""
    own = (other for other in pairs if other.tensor is pair.tensor)
    pair.is_step_missing = not pair.agreement.holds and all(other.agreement.holds for other in own)
    return pair.is_step_missing


def _mismatches(graph: Graph, pairs: Sequence[ValuePair], fixed: set[ValuePair]) -> set[ValuePair]:
    """Return the pairs that differ grossly while the next one does not. Those were not the same tensor."""
    on_tensor = _by_tensor(pairs)
    following = {pair.tensor: pair for pair in fixed}
    dropped: set[ValuePair] = set()

    def first_of(tensor: Tensor) -> ValuePair | None:
        after = following.get(tensor)
        for pair in on_tensor[tensor]:
            is_gross = not (pair.agreement.holds or pair.agreement.noise < SLIGHT or pair in fixed)
            limit = NEAR if pair.is_plain else 10 * NEAR
            if is_gross and after and (after.agreement.holds or after.agreement.noise < limit):
                dropped.add(pair)
        # Two leaves in a row that differ are no accident, even if their error goes no further.
        return next((pair for pair in on_tensor[tensor] if pair not in dropped or pair.is_plain), after)

    for node in reversed(graph.main.nodes):
        firsts = [first_of(tensor) for tensor in node.outputs]
        if node.op_type not in SHAPE_OPS:
            for pair, tensor in itertools.product(filter(None, firsts), node.needs):
                if tensor not in following or pair.place < following[tensor].place:
                    following[tensor] = pair
    for tensor in graph.main.given:
        first_of(tensor)
    return dropped


def _sample(value: Array) -> Array:
    places = np.linspace(0, value.size - 1, min(SAMPLE, value.size)).astype(int)
    sample: Array = value.flat[places].astype(np.float64)
    return sample
