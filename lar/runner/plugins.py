"""Calling plugins so that their time and their faults carry their names."""

import functools
import inspect
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from types import ModuleType
from typing import Any, cast

import pluggy

from lar import hookspecs, text
from lar.context.check import Check
from lar.context.option import CORE, Option, RunPlugins
from lar.errors import Fault, LarError, NotApplicable, explain
from lar.flags.registry import FlagRegistry, Trait
from lar.models.base import Model
from lar.runner import private_hooks
from lar.runner.discovery import OBJECT, Candidate
from lar.timeline import Timeline

_FLAVOURS = {"lite": "the model is run as a closed box", "generation": "it is not made for a language model"}
"""Why a check does not apply to a model of a flavour that it does not serve."""


class _Manager(pluggy.PluginManager):
    def __init__(self) -> None:
        super().__init__("lar")
        self.hooks_of: defaultdict[int, set[str]] = defaultdict(set)
        """The hooks of each plugin, by its identity. Asking pluggy for them would slow the start."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        """Take each function whose name starts with `lar_` for a hook, with or without the decorator."""
        if not (name.startswith("lar_") and inspect.isroutine(function := getattr(plugin, name))):
            return None
        options = dict(getattr(function, "lar_impl", {}))
        self.hooks_of[id(plugin)].add(hook := options.get("specname") or name)
        if hook == "lar_check_inputs":
            # Those that are last are called in reverse. That puts the checks that name a cause first.
            options["trylast"] = not options.get("tryfirst")
        return cast(pluggy.HookimplOpts, options)


class PluginManager:
    """The plugins of one run, and the options that they create."""

    def __init__(self, core: object, candidates: Sequence[Candidate], timeline: Timeline) -> None:
        self._manager = _Manager()
        self._manager.add_hookspecs(hookspecs)
        self._manager.add_hookspecs(private_hooks)
        self._timeline = timeline
        self._owners: dict[int, str] = {}
        """Each plugin's name, by its identity, as a plugin need not be hashable."""
        self._modules: dict[str, str] = {}
        """The owner of each module, and of all below it."""
        self._reported: list[object] = []
        """The plugins and options whose `lar_after_report` has been entered."""
        self.hook = self._manager.hook
        self.state = RunPlugins()
        self.state.outside = [one.name for one in candidates if not one.is_built_in]
        self.state.objects = [one.name for one in candidates if one.origin == OBJECT]
        self.candidates = candidates
        self.skipped = [
            f"plugin {one.name} is skipped: {one.failure}"
            for one in candidates
            if one.error and not one.is_named
        ]
        """A warning for each installed plugin that has failed to import."""
        self.warnings = list(self.skipped)

        # pluggy calls the plugin registered last first.
        for candidate in reversed(candidates):
            if (plugin := candidate.plugin) is not None:
                if not self.register(candidate.name, plugin):
                    self.warnings.append(f"plugin {candidate.name} implements no hook")
                if isinstance(plugin, ModuleType):
                    self._modules[plugin.__name__] = candidate.name
        self.register(CORE, core)

    def add_flags(self, flags: FlagRegistry) -> None:
        for impl in reversed(self.hook.lar_add_flags.get_hookimpls()):
            with flags.owned_by(self._owners[id(impl.plugin)]):
                _call(impl, flags=flags)

    def create_options(self, flags: FlagRegistry, open_model: Callable[[], Model]) -> None:
        """Register the option of each plugin that wants one. Those that take the model come last."""
        state, options = self.state, list[tuple[str, Option]]()
        state.flag_of = {flag.owner: f"--{flag.name}" for flag in reversed(flags.turned_on())}
        impls = self.hook.lar_create_option.get_hookimpls()
        created = {impl: _call(impl, flags=flags) for impl in impls if "model" not in impl.argnames}
        created |= {
            impl: _call(impl, flags=flags, model=open_model()) for impl in impls if impl not in created
        }
        for impl in impls:
            if (option := created[impl]) is not None:
                label = state.label(owner := self._owners[id(impl.plugin)])
                hooks = self.register(owner, option)
                options.insert(0, (label, option))
                state.with_options.insert(0, owner)
                if not _is_resumable(option, hooks):
                    state.not_resumable.insert(0, label)
        state.options = options
        if flags.has(Trait.ALL_CHECKS):
            self._add_checks(flags, open_model())
        state.checks_inputs = bool(self.hook.lar_check_inputs.get_hookimpls())
        seeing = [*self.hook.lar_before_iteration.get_hookimpls()]
        seeing += self.hook.lar_after_iteration.get_hookimpls()
        state.checks_outputs = any(self._owners[id(impl.plugin)] in state.outside for impl in seeing)

    def own_loops(self) -> list[str]:
        """Return the plugins that may run the iterations in a loop of their own."""
        plain = (i for i in self.hook.lar_execute.get_hookimpls() if not (i.wrapper or i.hookwrapper))
        return [owner for impl in plain if (owner := self._owners[id(impl.plugin)]) != CORE]

    def tell_of_report(self, **arguments: Any) -> Iterator[BaseException]:
        """Call each `lar_after_report` once, and yield whatever one raises before going on with the rest."""
        while True:
            try:
                self._manager.subset_hook_caller("lar_after_report", self._reported)(**arguments)
                return
            except (LarError, KeyboardInterrupt) as error:
                yield error

    def blame(self, error: BaseException, stage: str, caller: str = CORE) -> LarError:
        """Name the plugin whose code ran last. lar also calls such code outside hooks, as in a probe."""
        import traceback

        for frame, _ in traceback.walk_tb(error.__traceback__):
            module = frame.f_globals.get("__name__", "")
            owners = (owner for name, owner in self._modules.items() if f"{module}.".startswith(f"{name}."))
            caller = next(owners, caller)
        return explain(error, f"{'lar' if caller == CORE else 'plugin ' + caller}, in {stage}")

    def register(self, name: str, plugin: object) -> list[str]:
        """Return the hooks that the plugin, or its option, implements."""
        is_new = id(plugin) not in self._owners
        if is_new:
            try:
                self._manager.register(plugin, f"{name}#{len(self._owners)}")
            except pluggy.PluginValidationError as error:
                raise Fault(f"plugin {name} does not fit lar's hooks", *str(error).splitlines()) from error
            self._owners[id(plugin)] = name

        callers = [getattr(self.hook, hook) for hook in sorted(self._manager.hooks_of[id(plugin)])]
        for caller in callers if is_new else ():
            if not caller.has_spec():
                known = (hook for hook in vars(hookspecs) if hook.startswith("lar_"))
                raise Fault(
                    f"plugin {name} implements the unknown hook {caller.name}",
                    *text.suggestion(caller.name, known),
                )
            for impl in (impl for impl in caller.get_hookimpls() if impl.plugin is plugin):
                function, is_wrapper = impl.function, impl.wrapper or impl.hookwrapper
                if isinstance(plugin, Check) and plugin in self.state.added_checks and not is_wrapper:
                    function = plugin._shielded(caller.name, function)
                function = (self._guard_wrapper if is_wrapper else self._guard)(function, name, caller.name)
                if caller.name == "lar_after_report":
                    function = self._noting_entry(function, plugin)
                impl.function = function
        return [caller.name for caller in callers]

    def _add_checks(self, flags: FlagRegistry, model: Model) -> None:
        """Register the checks of `lar_checks`, but for those that the user has named."""
        state = self.state
        names = {option.name for _, option in state.options if isinstance(option, Check)}
        for impl in self.hook.lar_checks.get_hookimpls():
            owner = self._owners[id(impl.plugin)]
            for check in reversed(list(_call(impl, flags=flags, model=model) or ())):
                if not isinstance(check, Check):
                    raise Fault(f"plugin {owner} gave --check_all something that is no lar.Check")
                if check.name in names:
                    continue
                names.add(check.name)
                check.is_required = False
                state.added_checks.append(check)
                if not serves(check, model):
                    check._obstacle = NotApplicable(
                        _FLAVOURS.get(model.flavour, f"it is opened as {model.flavour}")
                    )
                if not _is_resumable(check, self.register(owner, check)) and not check._obstacle:
                    state.not_resumable.insert(0, f"the {check.name} check")

    def _noting_entry(self, function: Callable[..., Any], plugin: object) -> Callable[..., Any]:
        def noted(*args: Any) -> Any:
            self._reported.append(plugin)
            return function(*args)

        return noted

    def _guard(self, function: Callable[..., Any], owner: str, hook: str) -> Callable[..., Any]:
        label, record, clock = f"{owner}: {hook}", self._timeline.record, time.perf_counter_ns
        is_lazy = inspect.isgeneratorfunction(function)  # It would run, and fail, in whoever reads it.

        state, running = self.state, (owner, hook)

        @functools.wraps(function)
        def guarded(*args: Any) -> Any:
            outer, state.running = state.running, running
            start = clock()
            try:
                return list(function(*args)) if is_lazy else function(*args)
            except LarError:
                raise
            except (Exception, SystemExit) as error:
                raise self.blame(error, hook, owner) from error
            finally:
                record("plugin", label, start, clock() - start)
                state.running = outer

        return guarded

    def _guard_wrapper(self, function: Callable[..., Any], owner: str, hook: str) -> Callable[..., Any]:
        @functools.wraps(function)
        def guarded(*args: Any) -> Generator[None, Any, Any]:
            outer, self.state.running = self.state.running, (owner, hook)
            try:
                return (yield from function(*args))
            except LarError:
                raise
            except (Exception, SystemExit) as error:
                raise self.blame(error, hook, owner) from error
            finally:
                self.state.running = outer

        return guarded


def serves(option: object, model: Model) -> bool:
    """Return whether an option serves the model's flavour."""
    flavours = getattr(option, "flavours", None)
    return flavours is None or not {model.flavour, model.serves_as}.isdisjoint(flavours)


def _is_resumable(option: object, hooks: Sequence[str]) -> bool:
    """Return whether an option with these hooks either saves its state or gathers nothing over iterations."""
    if (said := getattr(option, "is_resumable", None)) is not None:
        return bool(said)
    sees_iterations = {"lar_before_iteration", "lar_check_inputs", "lar_after_iteration"}.intersection(hooks)
    concludes = {"lar_add_results", "lar_run_job", "lar_after_run"}.intersection(hooks)
    return "lar_save_state" in hooks or not (sees_iterations and concludes)


def _call(impl: pluggy.HookImpl, **arguments: object) -> Any:
    return impl.function(*(arguments[name] for name in impl.argnames))
