"""The sizes and the values that may serve a check better than the plain ones."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from lar.inputs import names
from lar.inputs.sites import Arrival, Site, named_shape
from lar.tensors import Port
from lar_plugins.data.inputs import shapes
from lar_plugins.data.inputs.generator import Completion, InputGenerator
from lar_plugins.data.inputs.recipes import (
    FLOATS,
    INDICES,
    MASK,
    PICTURE,
    REGION,
    TEXT,
    VOICE,
    Recipe,
    constant,
)
from lar_plugins.data.inputs.search import channel_axis

BYTES = (0, 255)
TOKENS, FRAMES = 16, 64
SAMPLES = (16_000, 512)
"""A second of speech, and the frame of a model that streams and so has a state."""
LEAST_SAMPLES = 200
SOME = 8
"""A size for any other dimension. A softmax or a normalisation over one element gives a constant."""
_SOUND_WORDS = {"audio", "wav", "wave", "waveform", "speech", "sound", "signal", "pcm"}
_SELECTING = (("OneHot", 0), ("Gather", 1))
_ENCODERS = ("OneHotEncoder", "LabelEncoder", "CategoryMapper")


class InputChoice(NamedTuple):
    """What takes the place of the plain sizes and recipes."""

    sizes: Mapping[str, int] = {}
    recipes: Mapping[str, Recipe] = {}

    def then(self, change: "InputChoice") -> "InputChoice":
        return InputChoice({**self.sizes, **change.sizes}, {**self.recipes, **change.recipes})

    def as_noise(self) -> "InputChoice":
        """Return the same sizes and ranges without any structure."""
        return self._replace(recipes={name: each._replace(axis=None) for name, each in self.recipes.items()})

    def as_json(self) -> dict[str, Any]:
        recipes = {name: [each.low, each.high, each.role, each.axis] for name, each in self.recipes.items()}
        return {"sizes": dict(self.sizes), "recipes": recipes}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "InputChoice":
        recipes = stored.get("recipes", {}).items()
        return cls(
            stored.get("sizes", {}),
            {name: Recipe(low, high, role, axis=axis) for name, (low, high, role, axis) in recipes},
        )


class Options:
    """The changes that are open to lar. What the user has given, or an operator needs, is not among them."""

    def __init__(self, generator: InputGenerator, first: Completion) -> None:
        self._generator, self._first, self._ranges = generator, first, generator.settings.ranges
        ports = [p for p in generator.declared if p.name in first.generated and p.dtype and not p.containers]
        self._data = [port for port in ports if not shapes.is_setting(port)] or ports
        self._batches = {dim for dim in shapes.batch_dims(generator.declared) if not _is_series(dim)}
        self._free = [*first.sizes.defaulted, *generator.found_sizes]

    def realistic(self) -> Iterator[list[InputChoice]]:
        """Yield each step towards what real data is like, as a list of alternatives with the best first."""
        patterns = {port.name: recipe for port in self._data if (recipe := self._pattern(port))}
        sound = [port for port in self._data if port.name in patterns and patterns[port.name].role == VOICE]
        tables = {port.name: recipe for port in self._data if (recipe := self._float_indices(port))}
        indices = (p for p in self._data if self._recipe(p).role == INDICES or p.name in tables)
        tokens = [port for port in indices if _rank(port) > 1]
        codes = [port.name for port in self._data if self._is_code(port) and port.name not in tables]
        # A voice at a tenth of its speed takes ten times as long to make.
        settings = (
            p for p in self._generator.declared if p.name in self._first.generated and shapes.is_setting(p)
        )
        if speeds := [
            port.name for port in settings if names.is_speed(port.name) and self._is_open(port, "float")
        ]:
            yield [InputChoice(recipes=dict.fromkeys(speeds, constant(1, "the usual speed")))]
        if tables:
            yield [InputChoice(recipes=tables)]
        # A model that paints what a mask covers would see nothing of the picture.
        regions = [p.name for p in self._data if self._recipe(p).role == MASK and _is_region(p)]
        if regions and any(recipe.role == PICTURE for recipe in patterns.values()):
            patterns |= dict.fromkeys(regions, Recipe(0, 1, REGION))
        if patterns:
            yield [InputChoice(recipes=patterns)]
        if dims := self._lengths(sound):
            has_state = any(self._is_open(port, "float") for port in self._data if port not in sound)
            yield [InputChoice(dict.fromkeys(dims, size)) for size in SAMPLES[:: -1 if has_state else 1]]
        if dims := [dim for dim in self._lengths(tokens) if self._first.sizes.by_name[dim] < TOKENS]:
            yield [InputChoice(dict.fromkeys(dims, TOKENS))]
        if codes:
            kinds = Recipe(*BYTES, TEXT, axis=-1), Recipe(0, 15, "codes")
            yield [InputChoice(recipes=dict.fromkeys(codes, kind)) for kind in kinds]
        # Only the main input is looked at, as the free axis of a state is its batch.
        others = self._lengths([port for port in self._data[:1] if port not in (*sound, *tokens)])
        dims = [dim for dim in others if dim in self._first.sizes.defaulted]
        if dims and self._has_operator("Conv", "LSTM", "GRU", "RNN", "Attention"):
            yield [InputChoice(dict.fromkeys(dims, FRAMES if len(dims) == 1 else TOKENS))]
        elif dims := [dim for dim in dims if _is_series(dim)]:
            yield [InputChoice(dict.fromkeys(dims, TOKENS))]

    def bytes_for_pictures(self, chosen: InputChoice) -> InputChoice | None:
        """Return the change that gives pictures of floats the values from 0 to 255."""
        pictures = [name for name, each in chosen.recipes.items() if each.role == PICTURE and each.high == 1]
        return self._scaled(chosen, [name for name in pictures if name not in self._ranges], *BYTES)

    def remedies(self, chosen: InputChoice) -> Iterator[InputChoice]:
        """Yield changes for a model that does not respond, the mildest first."""
        # One draw of a wider range may be a valid index or category by chance, and the next one not.
        data = [port for port in self._data if not self._selects(port, *((op, 0) for op in _ENCODERS))]
        floats = [port.name for port in data if self._is_open(port, "float") and _has_sign(port)]
        integers = [p.name for p in data if self._is_open(p, "integer") and self._recipe(p).high == 1]
        ones = [d for d in self._first.sizes.defaulted if d not in chosen.sizes]
        lengths = InputChoice({dim: SOME for dim in ones if dim not in self._batches})
        signed = self._scaled(chosen, floats, -1, 1)
        changes = (
            signed,
            lengths,
            self._scaled(chosen, floats + integers, *BYTES),
            InputChoice(dict.fromkeys(ones, SOME)).then(signed or InputChoice()),
            self._scaled(chosen, floats, -100, 100),
            self._scaled(chosen, floats, -0.01, 0.01),
        )
        tried = [chosen]
        for change in filter(None, changes):
            if (changed := chosen.then(change)) not in tried:
                tried.append(changed)
                yield change

    def _recipe(self, port: Port) -> Recipe:
        return self._first.generated[port.name].recipes[0]

    def _has_operator(self, *words: str) -> bool:
        return any(word in op_type for op_type in self._generator.survey.op_types or () for word in words)

    def _is_open(self, port: Port, kind: str) -> bool:
        """Return whether an input is of this kind, and nothing but its type has settled its values."""
        recipes = self._first.generated[port.name].recipes
        is_plain = len(recipes) == 1 and not recipes[0].role and port.name not in self._ranges
        return is_plain and port.dtype is not None and port.dtype.kind == kind

    def _lengths(self, ports: list[Port]) -> list[str]:
        dims = dict.fromkeys(dim for port in ports for dim in shapes.free_dims(port))
        return [dim for dim in dims if dim in self._free and dim not in self._batches]

    def _scaled(self, chosen: InputChoice, inputs: list[str], low: float, high: float) -> InputChoice | None:
        scaled = {name: chosen.recipes.get(name, Recipe())._replace(low=low, high=high) for name in inputs}
        return InputChoice(recipes=scaled) if scaled else None

    def _pattern(self, port: Port) -> Recipe | None:
        recipe, is_float = self._recipe(port), port.dtype and port.dtype.kind == "float"
        if recipe.role or len(self._first.generated[port.name].recipes) > 1 or self._selects(port):
            return None
        is_plain = is_float and recipe == Recipe(*FLOATS) and port.name not in self._ranges
        if (axis := channel_axis(port, self._generator, self._first.sizes.by_name)) is not None:
            return (Recipe(0, 1) if is_plain else recipe)._replace(role=PICTURE, axis=axis)
        if is_float and (axis := self._time_axis(port)) is not None:
            return (Recipe(-1, 1) if is_plain else recipe)._replace(role=VOICE, axis=axis)
        return None

    def _time_axis(self, port: Port) -> int | None:
        """Return the axis of the samples, if the input takes sound: one long axis that filters run along."""
        dims, shape = named_shape(port), self._first.shapes[port.name]
        axes = [axis for axis, dim in enumerate(dims) if dim != 1 and dim not in self._batches]
        if len(axes) != 1 or len(dims) > 3 or names.is_mask(port.name):
            return None
        words = names.words(f"{port.name} {dims[axes[0]]}")
        is_filtered = self._has_operator("Conv", "STFT", "DFT")
        is_named = "samples" in words or any(word.removesuffix("s") in _SOUND_WORDS for word in words)
        is_long = shape[axes[0]] >= LEAST_SAMPLES
        # A long vector beside the main input is rather an embedding, such as a speaker's.
        is_sound = (is_long and (is_named or port is self._data[0])) or (
            is_named and dims[axes[0]] in self._free
        )
        return axes[0] if is_filtered and is_sound else None

    def _selects(self, port: Port, *places: tuple[str, int]) -> list[Site]:
        """Return the sites at which an input's own values pick from a table, or reach one of `places`."""
        sites = self._generator.survey.sites.get(port.name, ())
        wanted = (*_SELECTING, *places)
        return [s for s in sites if (s.op_type, s.position) in wanted and s.arrival == Arrival.UNCHANGED]

    def _float_indices(self, port: Port) -> Recipe | None:
        """Return whole numbers for floats that are cast to a table's indices, as the inputs of Keras are."""
        extents = [site.extent for site in self._selects(port) if site.extent]
        return Recipe(0, min(extents) - 1, INDICES) if extents and self._is_open(port, "float") else None

    def _is_code(self, port: Port) -> bool:
        """Return whether integers select among more things than the plain values reach.

        They do so in a table of no known size, or by being compared with a whole list, as in a one-hot code.
        """
        recipe, sites = self._recipe(port), self._generator.survey.sites.get(port.name, ())
        is_cast = self._is_open(port, "float") and bool(self._selects(port))
        is_narrow = is_cast or self._is_open(port, "integer") or recipe == Recipe(0, 0, INDICES)
        if not is_narrow or recipe.high > 1 or shapes.is_setting(port) or not port.shape:
            return False
        return any(
            (site.op_type, site.position) in _SELECTING
            or (site.op_type == "Equal" and len(site.operand(1 - site.position).constant or ()) != 1)
            for site in sites
            if site.arrival >= Arrival.SHIFTED
        )


def _is_series(dim: str) -> bool:
    return names.is_series(dim) and not (names.is_items(dim) or names.is_made_up(dim))


def _is_region(port: Port) -> bool:
    return names.is_region_mask(port.name) and _rank(port) == 4


def _rank(port: Port) -> int:
    return len(port.shape or ())


def _has_sign(port: Port) -> bool:
    return port.dtype is not None and port.dtype.limits[0] < 0
