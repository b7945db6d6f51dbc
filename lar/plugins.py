"""Calling plugins so that their time and their faults carry their names."""

import functools
import inspect
import time
import traceback
from collections.abc import Callable, Generator, Sequence
from types import ModuleType
from typing import Any, cast

import pluggy

from lar import hookspecs, text
from lar.discovery import CORE, Candidate
from lar.errors import Fault, LarError, explain
from lar.flags.registry import FlagRegistry
from lar.hookspecs import Option
from lar.timeline import Timeline


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        """A hook without the decorator would otherwise never be called, and nothing would say so."""
        if not name.startswith("lar_"):
            return None
        options = super().parse_hookimpl_opts(plugin, name)
        if options is None and inspect.isroutine(getattr(plugin, name)):
            return cast(pluggy.HookimplOpts, {})
        return options


class Plugins:
    """The plugins of one run, and the options that they create."""

    def __init__(self, core: object, candidates: Sequence[Candidate], timeline: Timeline) -> None:
        self._manager = _Manager("lar")
        self._manager.add_hookspecs(hookspecs)
        self._timeline = timeline
        self._owners: dict[int, str] = {}
        """By identity, as a plugin need not be hashable."""
        self._modules: dict[str, str] = {}
        """The owner of each module, and of all below it."""
        self.hook = self._manager.hook
        self.candidates = candidates
        self.warnings = [f"plugin {one.name} is skipped: {one.failure}" for one in candidates if one.failure]

        # pluggy calls the plugin registered last first.
        for candidate in reversed(candidates):
            if (plugin := candidate.plugin) is not None:
                self._register(candidate.name, plugin)
                if not self._manager.get_hookcallers(plugin):
                    self.warnings.append(f"plugin {candidate.name} implements no hook")
                if isinstance(plugin, ModuleType):
                    self._modules[plugin.__name__] = candidate.name
        self._register(CORE, core)

    def add_flags(self, flags: FlagRegistry) -> None:
        for impl in reversed(self.hook.lar_add_flags.get_hookimpls()):
            with flags.owned_by(self._owners[id(impl.plugin)]):
                _call(impl, flags)

    def create_options(self, flags: FlagRegistry) -> list[tuple[str, Option]]:
        """Register the option of each plugin that wants one, and return each with its plugin's name."""
        options = []
        for impl in self.hook.lar_create_option.get_hookimpls():
            if (option := _call(impl, flags)) is not None:
                options.append((self._owners[id(impl.plugin)], option))
                self._register(*options[-1])
        return options[::-1]

    def blame(self, error: BaseException, stage: str, caller: str = CORE) -> LarError:
        """The plugin whose code ran last. lar also calls that outside hooks, as a probe's or a model's."""
        for frame, _ in traceback.walk_tb(error.__traceback__):
            module = frame.f_globals.get("__name__", "")
            owners = (owner for name, owner in self._modules.items() if f"{module}.".startswith(f"{name}."))
            caller = next(owners, caller)
        return explain(error, f"{'lar' if caller == CORE else 'plugin ' + caller}, in {stage}")

    def _register(self, name: str, plugin: object) -> None:
        if id(plugin) in self._owners:
            return
        try:
            self._manager.register(plugin, f"{name}#{len(self._owners)}")
        except pluggy.PluginValidationError as error:
            raise Fault(f"plugin {name} does not fit lar's hooks", *str(error).splitlines()) from error
        self._owners[id(plugin)] = name
        for caller in self._manager.get_hookcallers(plugin) or ():
            if not caller.has_spec():
                known = (hook for hook in vars(hookspecs) if hook.startswith("lar_"))
                raise Fault(
                    f"plugin {name} implements the unknown hook {caller.name}",
                    *text.suggestion(caller.name, known),
                )
            for impl in caller.get_hookimpls():
                if impl.plugin is plugin:
                    guard = self._guard_wrapper if impl.wrapper or impl.hookwrapper else self._guard
                    impl.function = guard(impl.function, name, caller.name)  # type: ignore[misc]

    def _guard(self, function: Callable[..., Any], owner: str, hook: str) -> Callable[..., Any]:
        label, record, clock = f"{owner}: {hook}", self._timeline.record, time.perf_counter_ns
        is_lazy = inspect.isgeneratorfunction(function)  # It would run, and fail, in whoever reads it.

        @functools.wraps(function)
        def guarded(*args: Any) -> Any:
            start = clock()
            try:
                return list(function(*args)) if is_lazy else function(*args)
            except LarError:
                raise
            except (Exception, SystemExit) as error:
                raise self.blame(error, hook, owner) from error
            finally:
                record("plugin", label, start, clock() - start)

        return guarded

    def _guard_wrapper(self, function: Callable[..., Any], owner: str, hook: str) -> Callable[..., Any]:
        @functools.wraps(function)
        def guarded(*args: Any) -> Generator[None, Any, Any]:
            try:
                return (yield from function(*args))
            except LarError:
                raise
            except (Exception, SystemExit) as error:
                raise self.blame(error, hook, owner) from error

        return guarded


def _call(impl: pluggy.HookImpl, flags: FlagRegistry) -> Any:
    return impl.function(*(flags for _ in impl.argnames))
