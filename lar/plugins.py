"""Finding plugins, and calling them so that their time and their faults carry their names."""

import functools
import time
from collections.abc import Callable, Generator, Iterable
from importlib.metadata import entry_points
from typing import Any

import pluggy

from lar import hookspecs, text
from lar.errors import Fault, LarError, explain
from lar.flags.registry import FlagRegistry
from lar.hookspecs import Option
from lar.timeline import Timeline

CORE = "lar"


class Plugins:
    """The plugins of one run, and the options that they create."""

    def __init__(self, core: object, extra: Iterable[object], timeline: Timeline) -> None:
        self._manager = pluggy.PluginManager("lar")
        self._manager.add_hookspecs(hookspecs)
        self._timeline = timeline
        self._owners: dict[object, str] = {}
        self.hook = self._manager.hook
        self.failures: list[str] = []
        """One line for each installed plugin that could not be imported."""

        found = self._import_installed()
        for plugin in extra:
            found.append((getattr(plugin, "__name__", type(plugin).__name__), plugin))
        # pluggy calls the plugin registered last first.
        for name, plugin in reversed([(CORE, core), *found]):
            self._register(name, plugin)

    def add_flags(self, flags: FlagRegistry) -> None:
        for impl in reversed(self.hook.lar_add_flags.get_hookimpls()):
            with flags.owned_by(self._owners[impl.plugin]):
                _call(impl, flags)

    def create_options(self, flags: FlagRegistry) -> list[tuple[str, Option]]:
        """Register the option of each plugin that wants one, and return each with its plugin's name."""
        options = []
        for impl in self.hook.lar_create_option.get_hookimpls():
            if (option := _call(impl, flags)) is not None:
                options.append((self._owners[impl.plugin], option))
                self._register(*options[-1])
        return options[::-1]

    def _import_installed(self) -> list[tuple[str, object]]:
        points = sorted(entry_points(group="lar"), key=lambda point: point.name)
        if not points:
            raise Fault("no plugin was found, not even the built-in ones", "Install lar: pip install .")
        found = []
        for point in points:
            try:
                found.append((point.name, point.load()))
            except Exception as error:
                self.failures.append(f"plugin {point.name} is skipped: {type(error).__name__}: {error}")
        return found

    def _register(self, name: str, plugin: object) -> None:
        if self._manager.is_registered(plugin):
            return
        try:
            self._manager.register(plugin, f"{name}#{len(self._owners)}")
        except pluggy.PluginValidationError as error:
            raise Fault(f"plugin {name} does not fit lar's hooks", *str(error).splitlines()) from error
        self._owners[plugin] = name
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

        @functools.wraps(function)
        def guarded(*args: Any) -> Any:
            start = clock()
            try:
                return function(*args)
            except LarError:
                raise
            except (Exception, SystemExit) as error:
                raise _blame(error, owner, hook) from error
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
                raise _blame(error, owner, hook) from error

        return guarded


def _call(impl: pluggy.HookImpl, flags: FlagRegistry) -> Any:
    return impl.function(*(flags for _ in impl.argnames))


def _blame(error: BaseException, owner: str, hook: str) -> LarError:
    return explain(error, f"{'lar' if owner == CORE else 'plugin ' + owner}, in {hook}")
