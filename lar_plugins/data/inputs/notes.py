"""Telling the user what was generated, and warning of inputs that can show nothing."""

from collections.abc import Iterator, Mapping

import numpy as np

from lar import Finding, Run, text
from lar.tensors import describe_value
from lar_plugins.data.inputs import recipes, shapes
from lar_plugins.data.inputs.generator import Completion, InputGenerator
from lar_plugins.data.inputs.sizes import broken_relations

MAX_NOTED = 8


def tell(run: Run, generator: InputGenerator, first: Completion) -> None:
    """Note what was generated for the first input set, warn of its flaws, and put it into the report."""
    described = {
        port.name: recipes.describe(port, first.shapes[port.name], first.generated[port.name].recipes)
        for port in generator.declared
        if port.name in first.generated
    }
    if described:
        for line in (*_values(run, generator, first, described), *_sizes(generator, first)):
            run.note(line)
    if (untimed := len(run.inputs.sets) - run.iterations) > 0:
        run.note(f"--iter {run.iterations} leaves {untimed} of the input sets untimed")
    for message, is_gap in _warnings(run, generator, first):
        run.add_finding(Finding("inputs", "warning", message, data={"gap": True} if is_gap else {}))

    sources, entries = {**dict.fromkeys(described, "generated"), **run.inputs.origins}, []
    for name, value in run.inputs.sets[0].items():
        source = sources.get(name, "a plugin")
        run.console.debug(f"input {name}: {describe_value(value)} from {source}")
        shape = value.shape if isinstance(value, np.ndarray) else describe_value(value)
        entries.append({"name": name, "shape": shape, "source": source, "values": described.get(name)})
    run.report["inputs"] = {"seed": run.flags["seed"], "sets": len(run.inputs.sets), "first_set": entries}


def tell_zeroed(run: Run, first: Completion, later: Completion, iteration: int) -> None:
    """Name the generated indices that no longer are as the first notes described them."""
    zeroed = [
        name
        for name, each in later.generated.items()
        if name in first.generated and each.recipes[0].high == 0 < first.generated[name].recipes[0].high
    ]
    if zeroed:
        run.note(
            f"from iteration {iteration} on, the generated indices in {text.listing(zeroed)} are all 0, "
            "as they were when this job began; a new job keeps them"
        )


def _values(
    run: Run, generator: InputGenerator, first: Completion, described: Mapping[str, str]
) -> Iterator[str]:
    cached = [port.name for port in generator.cache.ports if port.name in described]
    cached = cached if len(cached) > 1 and not run.console.verbose else []
    selectors = [name for name in described if generator.selects_branch(name, first.shapes[name])]
    others = [name for name in described if name not in {*cached, *selectors}]
    shown = others[: None if run.console.verbose else MAX_NOTED]
    yield from (f"generated {name}: {described[name]}" for name in shown)
    yield from (f"generated {name}: {described[name]}, which selects a branch" for name in selectors)
    if cached:
        past = first.sizes.by_name.get(generator.cache.past or "")
        cache = "a cache" if past is None else f"a cache of {text.count(past, 'token')}"
        yield f"generated {cache} in {len(cached):,} inputs, such as {cached[0]}: {described[cached[0]]}"
    if len(others) > len(shown):
        yield f"generated {len(others) - len(shown)} more inputs; --verbose lists them"


def _sizes(generator: InputGenerator, first: Completion) -> Iterator[str]:
    sizes = first.sizes.by_name
    ports = [port for port in generator.settings.ports if port.name in first.generated]

    def spelt(chosen: Mapping[str, int]) -> str:
        return text.listing([f"{dim}={size}" for dim, size in chosen.items()])

    free = {dim for port in ports for dim in shapes.free_dims(port)}
    needed = {d: size for d, size in generator.needed_sizes.items() if d in free and sizes[d] == size > 1}
    if needed:
        yield f"the model needs {spelt(needed)}"
    if generator.picture_sizes:
        yield f"pictures get {spelt(generator.picture_sizes)}, {generator.picture_origin} (see --dim)"
    preferred = generator.preferred_sizes
    if found := {dim: size for dim, size in generator.found_sizes.items() if dim not in preferred}:
        yield f"the model does not run with its free dimensions at 1, so lar chose {spelt(found)}"
    if chosen := [*(f"{dim}={size}" for dim, size in preferred.items()), *_own_values(generator, first)]:
        yield f"so that the outputs respond, lar chose {text.listing(chosen)}"
    ones = [dim for dim in first.sizes.defaulted if sizes[dim] == 1]
    ones += (f"the shape of {p.name}" for p in ports if p.shape is None and "map" not in p.containers)
    if ones:
        yield f"set to 1: {text.listing(ones)} (see --dim and --input_shape)"


def _own_values(generator: InputGenerator, first: Completion) -> Iterator[str]:
    """Yield the words for each range that a search has found. A pattern's own line says enough of it."""
    for name, recipe in generator.preferred_recipes.items():
        is_integer = np.asarray(first.values.get(name, 0)).dtype.kind in "iu"
        is_usual = recipe.role and (recipe.high == 1 or is_integer or recipe.role != recipes.PICTURE)
        if not (is_usual or name in generator.settings.ranges):
            yield f"{name} from {text.number(recipe.low)} to {text.number(recipe.high)}"


def _warnings(run: Run, generator: InputGenerator, first: Completion) -> Iterator[tuple[str, bool]]:
    """Yield each message, and whether it means that the checks see less than they were asked to."""
    values = run.inputs.sets[0]
    if first.generated:
        for sentence in broken_relations(first.sizes.by_name, generator.relations):
            yield sentence, False
    empty = {name: shape for name, shape in shapes.shapes_of(values).items() if 0 in shape}
    # A cache or another state is meant to be empty at first.
    states = {*run.inputs.carried, *(port.name for port in generator.cache.ports)} if empty else set()
    if names := [name for name in empty if name not in states]:
        spelt = text.listing([f"{name} {text.shape(empty[name])}" for name in names], 3)
        is_generated = not first.generated.keys().isdisjoint(names)
        yield f"the input {spelt} has no elements, so nothing is computed from it", is_generated
    unread: dict[str, list[str]] = {}
    for name in sorted(run.inputs.origins.keys() - states) if first.generated else ():
        for condition, taken in generator.survey.guards.get(name, ()):
            if condition in first.generated and bool(np.asarray(values[condition]).any()) != taken:
                unread.setdefault(f"{condition} is {str(not taken).lower()}", []).append(name)
    for state, names in unread.items():
        yield f"the model does not read the given {text.listing(names, 3)} while {state}", True
