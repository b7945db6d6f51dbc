"""Filling `run.inputs.sets`."""

from collections.abc import Generator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lar import EngineError, Iteration, Option, Run, UsageError, hookimpl, text
from lar.analysis.readers import input_reader
from lar.shared import keys
from lar.tensors import IMAGE_SUFFIXES, Port, Value, describe_value, named_paths, read_sets
from lar_plugins.data.inputs import generation, settings, shapes
from lar_plugins.data.inputs.recipes import Recipe, choose_recipe

MAX_NOTED = 8


class Inputs(Option):
    def __init__(self) -> None:
        self._generated: dict[str, str] = {}
        self._defaulted: list[str] = []
        self._refitted: tuple[object, dict[str, Value]] = (None, {})
        """The shapes that the generated inputs last had to follow, and what that made of them."""
        self._own: dict[str, list[Value]] = {}
        """The values that were generated for the input sets. Only these and refitted ones may be replaced."""

    def lar_configure(self, run: Run) -> None:
        run.engine.seed, run.stash[keys.BATCH_SIZE] = run.flags["seed"], run.flags["batch_size"]

    def lar_before_load(self, run: Run) -> None:
        for path in named_paths(run.flags["input"]):
            run.protect(path)
        run.stash[keys.RANGED_INPUTS] = lambda: settings.read_ranges(run)
        run.stash[keys.SHAPED_INPUTS] = lambda: _shaped_inputs(run)

    # Last, so that only what no other plugin has supplied is generated.
    @hookimpl(trylast=True)
    def lar_after_load(self, run: Run) -> None:
        with run.timeline.span("input", "prepare inputs"):
            self._prepare(run)

    @hookimpl(wrapper=True)
    def lar_execute(self, run: Run) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except EngineError as error:
            if self._defaulted:
                error.details.append("Free dimensions were set to 1. Try --dim NAME=N or --input_shape.")
            if names := text.listing([name for name in self._generated if name not in run.inputs.carried]):
                error.details.append(f"The values of {names} were generated. Try --input or --input_range.")
            raise

    def _prepare(self, run: Run) -> None:
        # Kept, as an option may rewrite the graph to take more.
        self._declared = declared = run.model.signature.inputs
        ranges = settings.read_ranges(run)
        ports, dims = shapes.apply_flags(
            declared, settings.read_shapes(run), settings.read_dims(run, declared), run.flags["batch_size"]
        )
        supplied = _shapes({name: v for name, v in run.inputs.sets[0].items() if name in run.inputs.origins})
        origins = run.inputs.origins = run.inputs.origins | self._add_given(run, ports)
        self._images = {name: ranges[name] for name in ranges.keys() & origins.keys()}
        for name, (low, high) in self._images.items():
            _rescale_images(run, name, origins[name], low, high)
        numeric = {port.name for port in ports if port.dtype and port.dtype.kind != "string"}
        ranges = dict.fromkeys(numeric & run.inputs.carried.keys(), (0.0, 0.0)) | ranges
        dims |= (followed := shapes.implied_dims(declared, supplied))
        for values in run.inputs.sets:
            given = set(values)
            self._add_generated(run, values, shapes.loosen(ports, declared, followed), dims, ranges)
            values.update({name: _read_only(value) for name, value in values.items()})
            for name in values.keys() - given:
                self._own.setdefault(name, []).append(values[name])
        self._tell(run, origins)
        self._ports, self._dims, self._ranges = ports, dims, ranges
        if self._images or self._generated.keys() - run.inputs.carried.keys():
            run.stash[keys.REFIT] = partial(self._refit, run)

    def _refit(self, run: Run, iteration: Iteration, replaced: Mapping[str, Value]) -> None:
        inputs, declared = iteration.inputs, self._declared
        for name in self._images.keys() & replaced.keys():
            inputs[name] = _rescaled(inputs[name], *self._images[name])
        leading = {
            name: value
            for name, value in inputs.items()
            if (name in run.inputs.carried or not self._is_own(name, value))
            and name not in run.model.internal
        }
        if (seen := _shapes(leading), leading.keys()) != self._refitted[0]:
            values = leading.copy()
            followed = shapes.implied_dims(declared, seen)
            ports = shapes.loosen(self._ports, declared, followed)
            self._add_generated(run, values, ports, self._dims | followed, self._ranges)
            fitted = {name: _read_only(value) for name, value in values.items() if name not in leading}
            self._refitted = (seen, set(leading)), fitted
        inputs.update(self._refitted[1])

    def _is_own(self, name: str, value: Value) -> bool:
        return value is self._refitted[1].get(name) or any(value is own for own in self._own.get(name, ()))

    def _add_given(self, run: Run, ports: Sequence[Port]) -> dict[str, str]:
        signature = run.model.signature
        takers = {port.name: port for port in (*ports, *signature.defaults)}
        try:
            sets, origins = read_sets(run.flags["input"], input_reader(run, takers))
        except UsageError as error:
            for port, declared in zip(ports, signature.inputs, strict=True):
                if port != declared and error.message.startswith(f"{port.name} takes "):
                    error.details.append(f"The flags set that shape. The model declares {declared}.")
            raise
        if run.feed and len(sets) > 1:
            raise UsageError("--input gives several input sets, but with a feed it can give only one")
        if twice := origins.keys() & (run.feed.names if run.feed else ()):
            raise UsageError(f"{min(twice)} is given twice: by {origins[min(twice)]} and by the feed")
        supplied = run.inputs.sets
        count = max(len(sets), len(supplied))
        run.inputs.sets = [
            supplied[index % len(supplied)] | sets[index % len(sets)] for index in range(count)
        ]
        return origins

    def _add_generated(
        self,
        run: Run,
        values: dict[str, Value],
        ports: Sequence[Port],
        dims: Mapping[str, int],
        ranges: Mapping[str, tuple[float, float]],
    ) -> None:
        missing = [port for port in ports if port.name not in values]
        if run.flags["strict"]:
            if required := [port for port in missing if port.containers[:1] != ("optional",)]:
                raise UsageError(
                    "--strict forbids generating inputs, and these are not given:",
                    *(f"{port.name}: {port}" for port in required),
                )
            return
        generation.check_generable(missing)
        given = _shapes(values)
        dims = shapes.implied_dims(ports, given) | dict(dims)
        declared = {port.name: port for port in self._declared}
        sizes = {
            declared[port.name]: given.get(port.name, shapes.concrete_shape(port, dims)) for port in ports
        }
        generation.check_size({declared[port.name]: sizes[declared[port.name]] for port in missing})
        free = [port for port in missing if port.name not in run.stash[keys.INPUT_GUIDES]]
        self._defaulted = list(dict.fromkeys([*self._defaulted, *shapes.defaulted_dims(free, dims)]))

        guessed = [p.name for p in free if p.dtype and p.dtype.kind == "integer" and p.name not in ranges]
        uses = run.model.uses(guessed) if guessed else {}
        for port in (declared[port.name] for port in missing):
            name = port.name
            recipe = Recipe(*ranges[name]) if name in ranges else choose_recipe(port, uses.get(name), sizes)
            if guide := run.stash[keys.INPUT_GUIDES].get(name):
                sizes[port], classes = guide(values)
                if classes and name not in ranges:
                    recipe = Recipe(0, classes - 1, "classes")
            values[name] = generation.generate(port, sizes[port], recipe, run.flags["seed"])
            self._generated.setdefault(name, generation.describe(port, sizes[port], recipe))

    def _tell(self, run: Run, origins: Mapping[str, str]) -> None:
        for name, description in list(self._generated.items())[: None if run.console.verbose else MAX_NOTED]:
            run.note(f"generated {name}: {description}")
        if len(self._generated) > MAX_NOTED and not run.console.verbose:
            run.note(f"generated {len(self._generated) - MAX_NOTED} more inputs; --verbose lists them")
        if self._defaulted:
            run.note(f"set to 1: {text.listing(self._defaulted)} (see --dim and --input_shape)")
        if (untimed := len(run.inputs.sets) - run.iterations) > 0:
            run.note(f"--iter {run.iterations} leaves {untimed} of the input sets untimed")

        sources = {**dict.fromkeys(self._generated, "generated"), **origins}
        entries = []
        for name, value in run.inputs.sets[0].items():
            source = sources.get(name, "a plugin")
            run.console.debug(f"input {name}: {describe_value(value)} from {source}")
            shape = value.shape if isinstance(value, np.ndarray) else describe_value(value)
            entries.append(
                {"name": name, "shape": shape, "source": source, "values": self._generated.get(name)}
            )
        run.report["inputs"] = {"seed": run.flags["seed"], "sets": len(run.inputs.sets), "first_set": entries}


def _shaped_inputs(run: Run) -> Sequence[Port]:
    declared = run.model.signature.inputs
    return shapes.apply_flags(declared, settings.read_shapes(run), settings.read_dims(run, declared), None)[0]


def _shapes(values: Mapping[str, Value]) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in values.items() if isinstance(value, np.ndarray)}


def _rescaled(pixels: Any, low: float, high: float) -> Value:
    rescaled: Value = (pixels.astype(np.float64) * (high - low) + low).astype(pixels.dtype)
    return rescaled


def _rescale_images(run: Run, name: str, origin: str, low: float, high: float) -> None:
    for values in run.inputs.sets:
        pixels = values[name]
        is_image = origin.lower().endswith(IMAGE_SUFFIXES)
        if not (is_image and isinstance(pixels, np.ndarray) and pixels.dtype.kind == "f"):
            raise UsageError(f"--input_range has nothing to do for {name}, which is given by {origin}")
        values[name] = _rescaled(pixels, low, high)
    run.note(f"{name}: rescaled to [{text.number(low)}, {text.number(high)}]")


def _read_only(value: Value) -> Value:
    """Iterations share these arrays, and checks rely on their not changing."""
    if isinstance(value, np.ndarray):
        value = value.view()  # The array itself may be the caller's.
        value.flags.writeable = False
    return [_read_only(item) for item in value] if isinstance(value, list) else value
