"""Generating inputs of any size, for the checks that vary them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from lar import FreeDim, InputVariant, Run
from lar.inputs.names import is_made_up
from lar.inputs.sites import named_shape
from lar.tensors import Value
from lar_plugins.data.inputs import shapes
from lar_plugins.data.inputs.generator import Completion, InputGenerator

SMALL_SIDE = 64


class SizedInputs:
    """The run's `InputMaker`."""

    def __init__(self, run: Run, generator: InputGenerator, first: Completion) -> None:
        self._run, self._own, self._first = run, generator, first
        self._is_all_generated = bool(first.generated) and first.generated.keys() == run.inputs.sets[0].keys()

    @cached_property
    def dims(self) -> Sequence[FreeDim]:
        generator, ports = self._generator, self._generator.declared
        sizes = shapes.implied_dims(ports, shapes.shapes_of(self._run.inputs.sets[0]))
        related = (relation.dim for relation in generator.relations)
        settled = {*generator.needed_sizes, *generator.settings.formulas, *related}
        own = self._own
        unchosen = {*self._first.sizes.defaulted, *own.found_sizes, *own.picture_sizes, *own.preferred_sizes}
        batches = shapes.batch_dims(ports)
        places: dict[str, list[tuple[str, int]]] = {}
        for port in (port for port in ports if port.name not in self._run.model.internal):
            for axis, dim in enumerate(named_shape(port)):
                if isinstance(dim, str) and dim not in settled:
                    places.setdefault(dim, []).append((port.name, axis))
        return [
            FreeDim(
                dim, sizes.get(dim, 1), tuple(at), dim in batches, dim not in unchosen, not is_made_up(dim)
            )
            for dim, at in places.items()
        ]

    @property
    def fixed_by_weights(self) -> Mapping[str, int]:
        return self._generator.needed_sizes

    @property
    def cache_dims(self) -> tuple[str | None, str | None]:
        cache = self._generator.cache
        return cache.past, cache.new if cache.past and isinstance(cache.new, str) else None

    def at(self, sizes: Mapping[str, int]) -> dict[str, Value]:
        run, generator = self._run, self._generator
        free = {port.name for port in generator.declared if shapes.free_dims(port)}
        given = {n: v for n, v in run.inputs.sets[0].items() if n in run.inputs.origins and n not in free}
        return given | generator.complete(given, sizes=sizes).values

    def apart(self) -> dict[str, int]:
        # Sizes differ by axis and not by name, as unnamed dimensions often have to be equal.
        small = {dim.name: 2 if dim.is_batch else 4 + dim.places[0][1] for dim in self.dims}
        # A small picture shows the same rules as one of the full size, in a fraction of the time.
        pictures = {dim: min(size, SMALL_SIDE) for dim, size in self._own.picture_sizes.items()}
        return {dim.name: dim.size if dim.size > 1 else small[dim.name] for dim in self.dims} | pictures

    def variants(self) -> Iterable[InputVariant]:
        from lar_plugins.data.inputs.variants import Variants

        is_free = self._is_all_generated and not self._run.inputs.carried
        return Variants(self._own, self._first) if is_free else ()

    @cached_property
    def _generator(self) -> InputGenerator:
        own = self._own
        generator = InputGenerator(self._run, own.settings._replace(ports=own.declared, dims={}))
        generator.declared, generator.survey = own.declared, own.survey
        generator.preferred_recipes = own.preferred_recipes
        return generator
