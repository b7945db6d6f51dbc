"""Options, and what a run knows of its plugins."""

from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

from lar.context.executor import Executor, Need
from lar.errors import EngineError, NotApplicable, UsageError

CORE = "lar"
"""The name of the framework's own plugin."""


class Option:
    """What a plugin does in one run. Its methods that are named after hooks are called at each stage."""

    flavours: ClassVar[Collection[str] | None] = None
    """The model flavours that it serves, or None for all. On any other, the run is refused."""
    executor_needs: Collection[Need] = ()
    """What it needs of the way in which iterations are run. If the executor lacks one, the run is refused."""
    is_resumable: bool | None = None
    """Whether its results still cover the whole job after a resume. None has lar judge by its hooks."""
    _obstacle: UsageError | EngineError | None = None
    """Why a check does not apply, or cannot go on."""


class RunPlugins:
    """The plugins that take part in a run."""

    def __init__(self) -> None:
        self.given: Sequence[object] = ()
        """The plugins that were passed to `lar.run`."""
        self.outside: Collection[str] = ()
        """The names of the plugins that are not built in."""
        self.objects: Collection[str] = ()
        """The names of those of them that were given as objects, which no command can name."""
        self.with_options: list[str] = []
        """The names of the plugins that have created an option."""
        self.flag_of: Mapping[str, str] = {}
        """The first flag that each plugin was given, such as `--range`."""
        self.options: Sequence[tuple[str, Option]] = ()
        """Each option after the `label` of its plugin, which may have several."""
        self.added_checks: list[Option] = []
        """The checks that `--check_all` has added, which are not among the options."""
        self.not_resumable: list[str] = []
        """The labels of the options that gather results over iterations, but save no state."""
        self.checks_inputs = False
        """Whether any plugin checks the inputs of each iteration."""
        self.checks_outputs = False
        """Whether a plugin checks each iteration, as any outside one that sees them may."""
        self.executor_owner = CORE
        """The plugin that has set the executor."""
        self.running = CORE, ""
        """The plugin whose hook is being called, and that hook."""

    def label(self, plugin: str) -> str:
        """Return what a message calls the plugin: its first flag, or else `plugin NAME`."""
        return self.flag_of.get(plugin, f"plugin {plugin}")

    def needing(self, need: Need) -> list[str]:
        """Return the labels of the options that have this need."""
        return [label for label, option in self.options if need in getattr(option, "executor_needs", ())]

    def check_needs(self, executor: Executor) -> None:
        """Refuse the run if an option needs what the executor lacks. An added check stands aside instead."""
        for need in (need for need in Need if need not in executor.offers):
            for label in self.needing(need):
                raise UsageError(f"{label} {need.value}, so it excludes {executor.flag}")
            for check in (check for check in self.added_checks if need in check.executor_needs):
                reason = NotApplicable(f"it {need.value}, so it excludes {executor.flag}")
                check._obstacle = check._obstacle or reason
