"""Completing a set of inputs with generated ones that agree with it, and with each other."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import eq, ge, gt, le, lt

import numpy as np

from lar import Run, UsageError
from lar.inputs import caches, configured, names, size_needs
from lar.inputs.sites import Survey, survey_model
from lar.tensors import Port, Value
from lar_plugins.data.inputs import recipes, shapes, value_needs
from lar_plugins.data.inputs.recipes import Generated, Rank, Recipe, Subject, ValueNeed, constant
from lar_plugins.data.inputs.settings import InputSettings
from lar_plugins.data.inputs.sizes import Relation, Sizes, broken_relations, model_relations, settle

COMPARISONS = {"Equal": eq, "Greater": gt, "GreaterOrEqual": ge, "Less": lt, "LessOrEqual": le}


class Completion:
    def __init__(self, sizes: Sizes | None = None) -> None:
        self.sizes = sizes or Sizes({}, [])
        self.generated: dict[str, Generated] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        """The shape of every input."""

    @property
    def values(self) -> dict[str, Value]:
        return {name: each.value for name, each in self.generated.items()}


class InputGenerator:
    """A generator that goes by the flags, then the graph, then the files beside the model, and then names."""

    def __init__(self, run: Run, settings: InputSettings) -> None:
        self._run, self.settings = run, settings
        self.declared = run.model.signature.inputs
        """The inputs as first declared. They are kept, as an option may rewrite the graph to take more."""
        self.found_sizes: dict[str, int] = {}
        """The sizes at which the model runs, of dimensions at which it does not with 1."""
        self.picture_sizes: dict[str, int] = {}
        """The sizes of the free sides of pictures."""
        self.picture_origin = ""
        self.preferred_sizes: Mapping[str, int] = {}
        self.preferred_recipes: Mapping[str, Recipe] = {}
        """These two are what the model responds to better than to the plain ones."""
        self._is_training = False
        self._typed_relations = [Relation(*pair) for pair in settings.formulas.items()]

    def follow_training_step(self) -> None:
        """Go by the step's graph, whose gradients index tables of no known size.

        Such indices become 0, as they did in a stored job whose inputs are of version 1.
        """
        self.__dict__.pop("survey", None)
        self._is_training = True

    @cached_property
    def survey(self) -> Survey:
        detailed = caches.OPERATORS | size_needs.OPERATORS | value_needs.OPERATORS | set(COMPARISONS)
        return survey_model(self._run.model, [port.name for port in self.declared], detailed)

    @cached_property
    def cache(self) -> caches.Cache:
        return caches.find_cache(self.declared, self.survey, self._run.inputs.version)

    @cached_property
    def needed_sizes(self) -> dict[str, int]:
        """The sizes of dimensions that are free in name only."""
        needed = size_needs.needed_sizes(self.survey)
        known = {*needed, *self.settings.dims, *self.settings.formulas}
        needed |= configured.cache_sizes(self._run.model.path, self.cache, known)
        return {dim: size for dim, size in needed.items() if dim not in self.settings.formulas}

    @cached_property
    def relations(self) -> list[Relation]:
        """The model's relations, except for dimensions that the user gave a formula."""
        return [r for r in model_relations(self.declared, self.cache) if r.dim not in self.settings.formulas]

    def complete(
        self,
        given: Mapping[str, Value],
        leading: Mapping[str, Value] = {},
        *,
        sizes: Mapping[str, int] = {},
        chosen: Mapping[str, Recipe] = {},
        draw: int = 0,
    ) -> Completion:
        """Generate what is not given. The shapes of the `leading` inputs overrule the flags.

        `sizes` and the `chosen` recipes take the place of lar's own choices. Each `draw` has other values.
        """
        missing = [port for port in self.declared if port.name not in given]
        if not missing or self._run.flags["strict"]:
            _check_optional([port for port in self.settings.ports if port.name not in given])
            seen = shapes.implied_dims(self.declared, shapes.shapes_of(given))
            self._check_formulas(dict(self.settings.dims) | seen)
            return Completion()
        recipes.check_generable(missing)
        given_shapes, guides = shapes.shapes_of(given), self._run.inputs.guides
        ports, known = self._known_sizes(given_shapes, shapes.shapes_of(leading))
        free = (port for port in ports if port.name not in given and port.name not in guides)
        wanted = [dim for port in free for dim in shapes.free_dims(port)]
        settled = self._settle(wanted, {**sizes, **known}, given)
        by_port = {
            written: given_shapes.get(port.name, shapes.concrete_shape(port, settled.by_name))
            for port, written in zip(ports, self.declared, strict=True)
        }
        recipes.check_size({port: by_port[port] for port in missing})

        result, cache = Completion(sizes=settled), self.cache
        past = None if cache.past is None else settled.by_name.get(cache.past, 1)
        new = cache.new if isinstance(cache.new, int) else settled.by_name.get(cache.new, 1)
        padding, version = self.left_padding(given), self._run.inputs.version
        ranges = {name: Recipe(*ends) for name, ends in self.settings.ranges.items()}
        ranges |= {**self.preferred_recipes, **chosen}
        for port in missing:
            recipe = ranges.get(port.name)
            if guide := guides.get(port.name):
                by_port[port], classes = guide({**given, **result.values})
                recipe = recipe or (Recipe(0, classes - 1, "classes") if classes else None)
            subject = Subject(port, by_port, settled.by_name, past, new, padding, version)
            needs = [] if recipe else self._needs(subject)
            result.generated[port.name] = recipes.generate(
                port,
                by_port[port],
                recipe or recipes.choose_recipe(port, needs),
                self._run.flags["seed"] + draw,
                needs,
            )
        result.shapes = {port.name: shape for port, shape in by_port.items()}
        return result

    def left_padding(self, given: Mapping[str, Value]) -> tuple[int, ...]:
        """Return the padding before each row of a decoder's given mask. Positions start after it."""
        mask = given.get(self._mask_of_positions)
        if not (isinstance(mask, np.ndarray) and mask.ndim == 2 and mask.size):
            return ()
        return tuple((mask != 0).argmax(axis=1).tolist())

    def selects_branch(self, name: str, shape: Sequence[int]) -> bool:
        is_condition = any(site.op_type == "If" for site in self.survey.sites.get(name, ()))
        return name == self.cache.switch or (is_condition and math.prod(shape) == 1)

    @cached_property
    def _has_positions(self) -> bool:
        return any(names.is_positions(port.name, self._run.inputs.version) for port in self.declared)

    @cached_property
    def _mask_of_positions(self) -> str:
        masks = (port.name for port in self.declared if names.is_mask(port.name))
        own = next((name for name in masks if not names.is_of_encoder(name)), "")
        return own if self._has_positions and self.cache.past else ""

    def _known_sizes(
        self, given: Mapping[str, tuple[int, ...]], leading: Mapping[str, tuple[int, ...]]
    ) -> tuple[list[Port], dict[str, int]]:
        """Return the ports as far as the flags still fix them, and the sizes that flags and data settle."""
        followed = shapes.implied_dims(self.declared, leading)
        # A mask grows with a carried cache, whatever length the flags gave it at first.
        stale = set(self.cache.totals) - followed.keys() if self.cache.past in followed else set()
        ports = shapes.loosen(self.settings.ports, self.declared, followed, stale)
        flagged = {dim: size for dim, size in self.settings.dims.items() if dim not in stale}
        fixed = shapes.implied_dims(self.declared, {port.name: port.shape or () for port in ports})
        return ports, fixed | shapes.implied_dims(self.declared, given) | flagged | followed

    def _settle(self, wanted: Sequence[str], known: Mapping[str, int], given: Mapping[str, Value]) -> Sizes:
        past, relations = self.cache.past, self._typed_relations + self.relations
        last = {past: 0 if self._starts_empty(given) else 1} if past else {}
        known = {
            **self.needed_sizes,
            **self.picture_sizes,
            **self.found_sizes,
            **self.preferred_sizes,
            **known,
        }
        sizes = settle(wanted, known, relations, last)
        self._check_formulas(sizes.by_name)
        return sizes

    def _check_formulas(self, sizes: Mapping[str, int]) -> None:
        if broken := next(broken_relations(sizes, self._typed_relations), None):
            raise UsageError(f"--dim: {broken}")

    def _starts_empty(self, given: Mapping[str, Value]) -> bool:
        """Return whether the cache starts without tokens.

        Real data and a carried cache have no use for a made-up past, if the model can do without one.
        """
        cache = self.cache
        can_start = cache.switch or self._has_positions or any("+" not in dim for dim in cache.totals)
        is_carried = any(port.name in self._run.inputs.carried for port in cache.ports)
        switch = given.get(cache.switch or "")
        if isinstance(switch, np.ndarray):
            return not switch.any()
        return bool(can_start and (given or is_carried))

    def _needs(self, subject: Subject) -> list[ValueNeed]:
        sites = self.survey.sites.get(subject.port.name)
        needs = [*value_needs.operator_needs(subject, sites or ()), *value_needs.name_needs(subject)]
        if self._is_training:
            indices = [need.recipe for need in needs if need.rank == Rank.INDEX and need.recipe]
            needs += [ValueNeed(greatest=recipe.high) for recipe in indices]
        if subject.port.name == self.cache.switch:
            role = "there is a past" if subject.past else "there is no past"
            needs.append(ValueNeed(constant(bool(subject.past), role), Rank.CACHE))
        return [*needs, ValueNeed(subject.type_recipe(is_closed=sites is None))]


def _check_optional(missing: Sequence[Port]) -> None:
    if required := [port for port in missing if port.containers[:1] != ("optional",)]:
        raise UsageError(
            "--strict forbids generating inputs, and these are not given:",
            *(f"{port.name}: {port}" for port in required),
        )
