"""Further sets of generated inputs, which can show differences that the first set cannot.

The first generated set is positive and has sizes of 1, which hides many faults.
"""

import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress

import numpy as np

from lar import CandidateSet, InputVariant, UsageError, text
from lar.inputs.sites import Arrival, named_shape
from lar.tensors import Port, Value
from lar_plugins.data.inputs import shapes
from lar_plugins.data.inputs.generator import COMPARISONS, Completion, InputGenerator
from lar_plugins.data.inputs.recipes import FLOATS, HIDING_MASK, INDICES, MASK, REGION, Recipe, constant, fits

MAX_BRANCHES = 8
SIGNED = Recipe(-1, 1)
TRACED_VALUES = {"negative values": Recipe(-1, -0.1), "large values": Recipe(-8, 12)}


class Variants:
    """The variants of a run's first inputs. Only lar's own choices vary. What a flag has set stays."""

    def __init__(self, generator: InputGenerator, first: Completion) -> None:
        self._generator, self._first = generator, first
        self._ports = [port for port in generator.declared if port.name not in generator.settings.ranges]

    def __iter__(self) -> Iterator[InputVariant]:
        generated = self._first.generated
        data = [port.name for port in self._generator.declared if not shapes.is_setting(port)] or list(
            generated
        )
        signed = {port.name: SIGNED for port in self._ports if port.name in data and self._is_plain(port)}
        if signed:
            yield InputVariant("signed values", self._candidates([{}], [signed]))
        larger = dict(self._larger_sizes())
        first_larger = next(iter(larger.values()), [])
        for purpose, choices in larger.items():
            yield InputVariant(purpose, self._candidates(choices, [signed, {}] if signed else [{}]))
        if least := {dim: self._generator.found_sizes.get(dim, 1) for dim in self._generator.preferred_sizes}:
            yield InputVariant("the least sizes", self._candidates([least], [{}]))
        if masks := [p.name for p in self._ports if generated[p.name].recipes[0].role in (MASK, HIDING_MASK)]:
            yield InputVariant(
                "a mask with padding", self._padded(masks, [*first_larger, {}]), is_in_use=True
            )
        for name, value in list(self._other_branches())[:MAX_BRANCHES]:
            spelt = str(value).lower() if isinstance(value, bool) else text.number(value)
            candidates = self._candidates([{}], [{name: constant(value)}])
            yield InputVariant(f"the branch for {name}={spelt}", candidates, is_in_use=True)
        yield from self._beyond_the_trace(signed, first_larger)

    def _beyond_the_trace(
        self, signed: Collection[str], sizes: list[dict[str, int]]
    ) -> Iterator[InputVariant]:
        """Yield inputs that may take another branch than the export's example did.

        A branch in Python tests a sign, a magnitude or a length, and the export keeps one side of it.
        """
        for purpose, recipe in TRACED_VALUES.items() if signed else ():
            candidates = self._candidates([*sizes[:1], {}], [dict.fromkeys(signed, recipe)])
            yield InputVariant(purpose, candidates, is_for_tracing=True)
        generator = self._generator
        added = dict.fromkeys(shapes.batch_dims(generator.declared), 3) | {generator.cache.past or "": 0}
        longer = [
            {dim: size + added[dim] if dim in added else size * factor for dim, size in each.items()}
            for each in sizes[:1]
            for factor in ((2,) if generator.found_sizes or generator.picture_sizes else (16, 4))
        ]
        if longer:
            yield InputVariant("larger free dimensions", self._candidates(longer, [{}]), is_for_tracing=True)

    def _is_plain(self, port: Port) -> bool:
        is_float = port.dtype is not None and port.dtype.kind == "float" and port.dtype.limits[0] < 0
        recipe = self._first.generated[port.name].recipes[0]
        is_found = port.name in self._generator.preferred_recipes and recipe.role not in (INDICES, REGION)
        return is_float and (recipe == Recipe(*FLOATS) or is_found)

    def _candidates(
        self, sizes: list[dict[str, int]], recipes: list[dict[str, Recipe]]
    ) -> Iterator[CandidateSet]:
        for size in sizes:
            for recipe in recipes:
                with suppress(UsageError):  # The inputs would be too large, or contradict a formula.
                    inputs = self._generator.complete({}, sizes=size, chosen=recipe).values
                    words = [f"{dim}={each}" for dim, each in size.items()]
                    if size and SIGNED in recipe.values():
                        words.append("signed")
                    yield CandidateSet(text.listing(words), inputs)

    def _larger_sizes(self) -> Iterator[tuple[str, list[dict[str, int]]]]:
        """Yield each purpose with the sizes that would serve it, the best first."""
        generator, cache = self._generator, self._generator.cache
        free = [*self._first.sizes.defaulted, *generator.preferred_sizes]
        batches = shapes.batch_dims(generator.declared)
        axes = {dim: axis for port in generator.declared[::-1] for axis, dim in enumerate(named_shape(port))}
        batch = {dim: 2 for dim in free if dim in batches}
        # Sizes differ by axis and not by name, as unnamed dimensions often have to be equal.
        rest = {dim: 4 + axes.get(dim, 1) for dim in free if dim not in batches and dim != cache.past}
        rest |= {dim: 2 * size for dim, size in generator.found_sizes.items()}
        # Steps of 64 keep a side a multiple of the model's strides, and a smaller picture is quicker.
        for number, (dim, size) in enumerate(generator.picture_sizes.items(), 1):
            rest[dim] = size - 64 * number if size > 64 * (number + 1) else size + 64 * number
        if cache.past and cache.past in free:
            # Many decoders take several tokens only at the first step.
            step = {dim: size for dim, size in rest.items() if dim != cache.new}
            start, past = {cache.past: 0}, {cache.past: 4}
            yield "a first step", _distinct(batch | rest | start, rest | start, start)
            yield "a longer past", _distinct(batch | step | past, step | past)
        elif batch or rest:
            even = dict.fromkeys(rest, 8)
            yield "free dimensions above 1", _distinct(batch | rest, batch | even, rest, batch)

    def _padded(self, masks: list[str], sizes: list[dict[str, int]]) -> Iterator[CandidateSet]:
        for words, inputs in self._candidates(sizes, [{}]):
            padded: dict[str, Value] = {}
            for name in masks:
                if isinstance(mask := inputs[name], np.ndarray) and mask.size and mask.shape[-1:] > (1,):
                    padded[name] = mask = mask.copy()
                    (mask[-1] if mask.ndim > 1 else mask)[
                        ..., -max(1, mask.shape[-1] // 3) :
                    ] = not mask.any()
            if padded:
                yield CandidateSet(words, {**inputs, **padded})

    def _other_branches(self) -> Iterator[tuple[str, float]]:
        """Yield a value for each other outcome of the comparisons that lead from an input to an If."""
        generator, first = self._generator, self._first
        for port in self._ports:
            name, dtype, value = port.name, port.dtype, first.generated[port.name].value
            if not (dtype and dtype.kind in ("bool", "integer", "float") and isinstance(value, np.ndarray)):
                continue
            # A cache's switch follows from the past.
            if name == generator.cache.switch or not generator.selects_branch(name, value.shape):
                continue
            outcomes, limits = self._outcomes(name)
            seen = {outcomes(value.item())}
            for other in (limit + step for limit in limits for step in (0, 1, -1)):
                if fits(constant(other), dtype, value.shape) and outcomes(other) not in seen:
                    seen.add(outcomes(other))
                    yield name, bool(other) if dtype.kind == "bool" else other

    def _outcomes(self, name: str) -> tuple[Callable[[float], tuple[bool, ...]], list[float]]:
        tests = [
            (COMPARISONS[site.op_type], site.position, known[0])
            for site in self._generator.survey.sites.get(name, ())
            if site.op_type in COMPARISONS and site.arrival == Arrival.UNCHANGED
            if len(known := site.operand(1 - site.position).constant or ()) == 1
        ] or [(operator.eq, 0, 0)]

        def outcomes(value: float) -> tuple[bool, ...]:
            return tuple(test(*(value, limit)[:: -1 if place else 1]) for test, place, limit in tests)

        return outcomes, [limit for _, _, limit in tests]


def _distinct(*choices: Mapping[str, int]) -> list[dict[str, int]]:
    return [dict(choice) for place, choice in enumerate(choices) if choice and choice not in choices[:place]]
