"""Every released name that has moved or been renamed, and the rules by which released plugins were read.

The rest of lar has one name for each thing. The old names are added when a module or a class is made, so the
type checker does not know them, and refuses them in lar's own code. This module imports nothing of lar's.
"""

import functools
import importlib
import inspect
from collections.abc import Collection, Iterable
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)

EXPORTS = {
    "lar": {"Counterpart": "ReferenceModel", "Scene": "ReproCase"},
    "lar.graph": {"Sighting": "FetchedTensor"},
    "lar.profiles": {"Piece": "Submodel", "Survey": "NodeCosts", "profile_pieces": "profile_submodels"},
}
"""For each public module, the names that it had and those that they have now."""


def _moved(path: str) -> property:
    """Return a property for an attribute that is now at a dotted path."""
    owner, _, name = path.rpartition(".")

    def assign(self: object, value: object) -> None:
        setattr(attrgetter(owner)(self) if owner else self, name, value)

    return property(attrgetter(path), assign)


def _stashed(stash: str, key_name: str) -> property:
    """Return a property for an attribute that is now in a stash, under one of lar's shared keys."""
    key = functools.cache(lambda: getattr(importlib.import_module("lar.shared.keys"), key_name))
    return property(
        lambda self: getattr(self, stash)[key()],
        lambda self, value: getattr(self, stash).__setitem__(key(), value),
    )


def _crew(pace: Any) -> str:
    executor = pace._run.executor
    return "pipeline" if executor.is_pipelined else "workers" if executor.is_remote else "callers"


def _set_crew(pace: Any, crew: str) -> None:
    pace._run.executor.is_pipelined, pace._run.executor.is_remote = crew == "pipeline", crew == "workers"


def _no_run(pace: object) -> SimpleNamespace:
    """A pace that belongs to no run keeps for itself what is now the executor's and the progress's."""
    executor = SimpleNamespace(is_pipelined=False, is_remote=False, stages=1, profiler=None)
    return SimpleNamespace(executor=executor, progress=SimpleNamespace(checkpoint_interval=0))


class _IsLocal:
    """Reads `executor_needs`. It has no `__set__`, so an option's own `is_local` takes its place."""

    def __get__(self, option: Any, cls: Any) -> bool:
        return any(need.name == "ONE_PROCESS" for need in (cls if option is None else option).executor_needs)


MEMBERS: dict[str, dict[str, Any]] = {
    "Finding": {"scene": _moved("repro_case")},
    "FlagRegistry": {
        "given_of": lambda self, plugin: [f.name for f in self.turned_on() if f.owner == plugin]
    },
    "Model": {"variant": _moved("mode_flag")},
    "Node": {name: _stashed("meta", name.upper()) for name in ("phase", "serves", "stage")},
    "Option": {"is_local": _IsLocal()},
    "Pace": {
        "_run": functools.cached_property(_no_run),
        "crew": property(_crew, _set_crew),
        "overlaps": property(lambda pace: pace.callers > 1 or pace.crew == "pipeline"),
        "period": _moved("_run.progress.checkpoint_interval"),
        "profiler": _moved("_run.executor.profiler"),
        "stages": _moved("_run.executor.stages"),
    },
    "Run": {
        "carried": _moved("inputs.carried"),
        "carried_values": _moved("inputs.carried_values"),
        "conditions": _stashed("stash", "ENVIRONMENT"),
        "first_iteration": _moved("progress.first_iteration"),
        "forgetful": _moved("plugins.not_resumable"),
        "given_plugins": _moved("plugins.given"),
        "goes_on": _moved("keep_going"),
        "guides": _stashed("stash", "INPUT_GUIDES"),
        "identity": _stashed("stash", "RESUME_IDENTITY"),
        "input_sets": _moved("inputs.sets"),
        "latencies_ns": _moved("progress.latencies_ns"),
        "options": _moved("plugins.options"),
        "origins": _moved("inputs.origins"),
        "refit": _stashed("stash", "REFIT"),
        "stops_gently": _moved("progress.stops_gently"),
        "stopwatch": _moved("progress.stopwatch"),
        "warmup_latencies_ns": _moved("progress.warmup_latencies_ns"),
    },
    "Walk": {"sightings": lambda self, iteration, *, keep=False: self.fetch(iteration, keep=keep)},
}
"""For each public class, the members that it had."""

PARAMETERS: dict[str, dict[str, tuple[int, Any]]] = {
    "Finding": {"scene": (9, None)},
    "Node": {"phase": (12, "forward"), "serves": (13, None), "stage": (14, None)},
    "Pace": {"crew": (5, "callers"), "stages": (7, 1), "profiler": (8, None), "period": (9, 0)},
}
"""The old members that a constructor took, each with its position and its default."""


def keep_exports(module: dict[str, Any]) -> None:
    """Add a module's released names to its globals, and to what `import *` gives."""
    renamed = EXPORTS[module["__name__"]]
    module.update({old: module[new] for old, new in renamed.items() if new in module})
    module["__all__"] = [*module["__all__"], *renamed]


def keep_members(cls: Class) -> Class:
    """Add a class's released members, and have its constructor take what it took."""
    for name, member in MEMBERS[cls.__name__].items():
        setattr(cls, name, member)
        if isinstance(member, functools.cached_property):
            member.__set_name__(cls, name)
    if retired := PARAMETERS.get(cls.__name__):
        _keep_parameters(cls, retired)
    return cls


def _keep_parameters(cls: Any, retired: dict[str, tuple[int, Any]]) -> None:
    construct = cls.__init__
    parameters = list(inspect.signature(construct).parameters.values())
    for name, (position, default) in retired.items():
        old = inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)
        parameters.insert(1 + position, old)
    signature, first = inspect.Signature(parameters), min(position for position, _ in retired.values())

    @functools.wraps(construct)
    def init(self: Any, *arguments: Any, **keywords: Any) -> None:
        if len(arguments) <= first and retired.keys().isdisjoint(keywords):
            return construct(self, *arguments, **keywords)  # type: ignore[no-any-return]
        given = signature.bind(self, *arguments, **keywords).arguments
        construct(**{name: value for name, value in given.items() if name not in retired})
        with_old_names = {name: value for name, value in given.items() if name in retired}
        _assign(self, with_old_names)
        return None

    init.__signature__ = signature  # type: ignore[attr-defined]
    cls.__init__ = init


def _assign(instance: Any, values: dict[str, Any]) -> None:
    if "scene" in values:  # A finding is frozen.
        object.__setattr__(instance, "repro_case", values.pop("scene"))
    for name, value in values.items():
        setattr(instance, name, value)


def bind_pace(pace: Any, run: object) -> None:
    """Have the released members of a run's pace reach that run."""
    pace._run = run


def is_local(option: object) -> bool:
    """Return whether an option needs one process.

    Before `executor_needs`, an option set `is_local` to need one process.
    """
    return bool(getattr(option, "is_local", False))


def seems_resumable(hooks: Collection[str]) -> bool:
    """Judge by its hooks an option that does not set `is_resumable`."""
    sees_iterations = any(
        hook in hooks for hook in ("lar_before_iteration", "lar_check_inputs", "lar_after_iteration")
    )
    return "lar_save_state" in hooks or not (sees_iterations and "lar_after_run" in hooks)


def has_released_check(before_iteration: Iterable[Any]) -> bool:
    """Return whether a plugin checks inputs in the released way.

    Before `lar_check_inputs`, a check was a `lar_before_iteration` that is marked `trylast`.
    """
    return any(impl.trylast for impl in before_iteration)


def wraps_feed(new: object, old: object) -> bool:
    """A plugin could put a feed of its own round the run's. That is one feed still, and no second one."""
    return new is old or any(value is old for value in getattr(new, "__dict__", {}).values())
