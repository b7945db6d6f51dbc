"""Filling `run.inputs.sets`."""

from collections.abc import Callable, Generator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from lar import EngineError, Inference, Iteration, Option, Run, UsageError, hookimpl, tensors, text
from lar.flags import Trait
from lar.inputs.choice import CHOICE
from lar.inputs.trial import open_trial
from lar.tensors import Value
from lar.tensors.formats import is_image
from lar_plugins.data.inputs import notes, settings, shapes
from lar_plugins.data.inputs.generator import Completion, InputGenerator
from lar_plugins.data.inputs.maker import SizedInputs


class Inputs(Option):
    def __init__(self) -> None:
        self._first = Completion()
        """What was generated for the first input set."""
        self._refitted: tuple[object, dict[str, Value]] = (None, {})
        """What the generated inputs last had to follow, and what that made of them."""
        self._own: dict[str, list[Value]] = {}
        """The values that were generated for the input sets. Only these and refitted ones may be replaced."""

    def lar_configure(self, run: Run) -> None:
        run.engine.seed, run.inputs.batch_size = run.flags["seed"], run.flags["batch_size"]

    def lar_before_load(self, run: Run) -> None:
        for path in tensors.named_paths(run.flags["input"]) if run.flags["input"] else ():
            run.protect(path)

    # Around the others, as a feed reads its files by these.
    @hookimpl(specname="lar_after_load", wrapper=True)
    def lar_read_flags(self, run: Run) -> Generator[None, Any, Any]:
        flagged = settings.read_settings(run, with_batch_size=False)
        run.inputs.ports, run.inputs.preprocessing.ranged = flagged.ports, flagged.ranges
        declared = run.model.signature.settable.values()
        run.inputs.preprocessing.first_axes = {port.name: port.shape[0] for port in declared if port.shape}
        return (yield)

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
            generated = (port for port in self._generator.settings.ports if port.name in self._own)
            if self._first.sizes.defaulted or any(port.shape is None for port in generated):
                error.details.append("Free dimensions were set to 1. Try --dim NAME=N or --input_shape.")
            if names := text.listing([name for name in self._own if name not in run.inputs.carried]):
                error.details.append(f"The values of {names} were generated. Try --input or --input_range.")
            raise

    def _prepare(self, run: Run) -> None:
        flagged, inputs = settings.read_settings(run), run.inputs
        supplied = {name: value for name, value in inputs.sets[0].items() if name in inputs.origins}
        if run.flags["input"]:
            from lar_plugins.data.inputs.given import add_given

            inputs.origins |= add_given(run, flagged.ports)
        inputs.sets, origins = [dict(values) for values in inputs.sets], inputs.origins
        for supply in inputs.fallbacks:
            supply()
        self._images = {name: flagged.ranges[name] for name in flagged.ranges.keys() & origins.keys()}
        for name, (low, high) in self._images.items():
            _rescale_images(run, name, origins[name], low, high)
        numeric = {port.name for port in flagged.ports if port.dtype and port.dtype.kind != "string"}
        ranges = dict.fromkeys(numeric & inputs.carried.keys(), (0.0, 0.0)) | dict(flagged.ranges)
        self._generator = generator = InputGenerator(run, flagged._replace(ranges=ranges))

        self._first = self._complete_first(run, inputs.sets[0], supplied)
        for values in inputs.sets:
            completion = self._first if values is inputs.sets[0] else generator.complete(values, supplied)
            generated = completion.values
            values.update({name: _read_only(value) for name, value in (values | generated).items()})
            for name in generated:
                self._own.setdefault(name, []).append(values[name])
        inputs.guessed = self._own.keys() - ranges.keys()
        notes.tell(run, generator, self._first)
        if self._images or self._own.keys() - inputs.carried.keys():
            run.inputs.refit = partial(self._refit, run)
        if not run.flags["strict"]:
            inputs.maker = SizedInputs(run, generator, self._first)
        if inputs.carried:
            inputs.kept_if_empty = generator.cache.of_encoder

    def _complete_first(
        self, run: Run, given: Mapping[str, Value], supplied: Mapping[str, Value]
    ) -> Completion:
        generator, trial = self._generator, cache(partial(open_trial, run))
        first = generator.complete(given, supplied)
        batches = shapes.batch_dims(generator.declared)
        dims = [dim for dim in first.sizes.defaulted if dim not in batches]
        if dims and not generator.cache.past:
            from lar_plugins.data.inputs.search import find_sizes

            find_sizes(run, generator, given, dims, first.sizes.by_name, trial)
        if generator.found_sizes or generator.picture_sizes:
            first = generator.complete(given, supplied)
        if run.stash[CHOICE] is None and self._may_search(run, first):
            self._search(run, first, given, trial)
        if not (stored := run.stash[CHOICE]):
            return first
        from lar_plugins.data.inputs.choices import InputChoice

        generator.preferred_sizes, generator.preferred_recipes = InputChoice.from_json(stored)
        return generator.complete(given, supplied)

    def _may_search(self, run: Run, first: Completion) -> bool:
        """Return whether values will be judged on generated data, beside which only settings are given."""
        inputs, generator = run.inputs, self._generator
        if not (run.flags.has(Trait.JUDGES_VALUES) and first.generated) or run.feed or len(inputs.sets) > 1:
            return False
        is_stateful = inputs.carried or inputs.guides or run.model.is_stepped or generator.cache.past
        given = (port for port in generator.declared if port.name in inputs.sets[0])
        return not is_stateful and all(map(shapes.is_setting, given))

    def _search(
        self, run: Run, first: Completion, given: Mapping[str, Value], trial: Callable[[], Inference | None]
    ) -> None:
        from lar_plugins.data.inputs.response import ResponseSearch

        if infer := trial():
            run.stash[CHOICE] = ResponseSearch(run, self._generator, given, infer).choose(first).as_json()

    def _refit(self, run: Run, iteration: Iteration, replaced: Mapping[str, Value]) -> None:
        inputs = iteration.inputs
        for name in self._images.keys() & replaced.keys():
            inputs[name] = _rescaled(inputs[name], *self._images[name])
        leading = {
            name: value
            for name, value in inputs.items()
            if (name in run.inputs.carried or not self._is_own(name, value))
            and name not in run.model.internal
        }
        padding = self._generator.left_padding(leading) if self._own else ()
        if (seen := (shapes.shapes_of(leading), set(leading), padding)) != self._refitted[0]:
            zeroes_indices = run.inputs.version == 1 and run.model.internal and self._refitted[0] is None
            if zeroes_indices:
                self._generator.follow_training_step()
            fitted = self._generator.complete(leading, leading)
            if zeroes_indices:
                notes.tell_zeroed(run, self._first, fitted, iteration.index)
            self._refitted = seen, {name: _read_only(value) for name, value in fitted.values.items()}
        inputs.update(self._refitted[1])

    def _is_own(self, name: str, value: Value) -> bool:
        return value is self._refitted[1].get(name) or any(value is own for own in self._own.get(name, ()))


def _rescaled(pixels: Any, low: float, high: float) -> Value:
    rescaled: Value = (pixels.astype(np.float64) * (high - low) + low).astype(pixels.dtype)
    return rescaled


def _rescale_images(run: Run, name: str, origin: str, low: float, high: float) -> None:
    for values in run.inputs.sets:
        pixels = values[name]
        if not (is_image(Path(origin)) and isinstance(pixels, np.ndarray) and pixels.dtype.kind == "f"):
            raise UsageError(f"--input_range has nothing to do for {name}, which is given by {origin}")
        values[name] = _rescaled(pixels, low, high)
    run.note(f"{name}: rescaled to [{text.number(low)}, {text.number(high)}]")


def _read_only(value: Value) -> Value:
    """Return a view that cannot be written, as iterations share it and checks rely on that."""
    if isinstance(value, np.ndarray):
        value = value.view()  # The array itself may be the caller's.
        value.flags.writeable = False
    return [_read_only(item) for item in value] if isinstance(value, list) else value
