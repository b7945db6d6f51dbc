"""One run, from its arguments to its report."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn

from lar.console import Console
from lar.context.option import CORE
from lar.context.run import Run
from lar.errors import ExitCode, LarError, UsageError, explain
from lar.files.beside import settings_beside
from lar.files.destinations import Destinations
from lar.files.guard import unwatched
from lar.flags.arguments import Arguments, no_model, sole_model, spell_command
from lar.flags.registry import FlagRegistry
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.results.findings import Finding
from lar.results.formats import offered_formats
from lar.runner import core
from lar.runner.discovery import discover, require_named
from lar.runner.ending import Ending
from lar.runner.execution import Execution
from lar.runner.plugins import PluginManager, serves
from lar.runner.report import SCHEMA
from lar.runner.report_file import ReportFile, old_file
from lar.runner.signals import terminating_as_interrupt
from lar.runner.stages import Stages
from lar.timeline import Timeline


class Runner:
    """Serves one run. The command and `lar.run` each override the methods in which they differ."""

    def __init__(
        self, arguments: Arguments, objects: Iterable[object] = (), model: Path | None = None
    ) -> None:
        self.flags, self.console = FlagRegistry(), Console()
        self._arguments, self._given, self._path = arguments, list(objects), model
        self._timeline, self._destinations = Timeline(), Destinations()
        self._guard = self._destinations.guard
        self._command = ["lar"]
        self._run: Run | None = None
        self._is_checked = False
        """Whether the flags are good, and the files that they name may be written."""
        self._knows_inputs, self._stage = False, ""

    def warn(self, message: str) -> None:
        """Tell the user that a plugin does nothing."""

    def reword(self, report: dict[str, Any]) -> None:
        """Change the finished report, before anything is written from it."""

    def answer(self) -> bool:
        """Do what the flags ask for in place of a run, if they do."""
        return False

    def enter_stage(self, name: str) -> None:
        for clash in self._guard.clashes.values():
            raise clash
        self._stage = name
        self._knows_inputs |= name == "execute"
        self._file.enter_stage(name)

    def load_plugins(self) -> PluginManager:
        values_of = self._arguments.values_of
        candidates = discover(values_of("plugin"), self._given, values_of("no_plugin"))
        self.plugins = PluginManager(core, candidates, self._timeline)
        self.plugins.state.given = self._given
        self.plugins.add_flags(self.flags)
        return self.plugins

    def run(self) -> dict[str, Any]:
        """Return the report. An error or Ctrl-C is raised, after the report has been written."""
        with terminating_as_interrupt(), self._guard.watching():
            self._file = ReportFile(self._arguments, self._path, self._guard)
            try:
                self._load_plugins_for_run()
                if self._is_answered():
                    self._file.give_back()
                    return {"schema": SCHEMA, "exit_code": int(ExitCode.OK)}
                with self.console._showing_life(self._activity):
                    self._run_stages()
            except (Exception, KeyboardInterrupt) as error:
                return self._conclude(error)
            except BaseException:  # A worker leaves its run so, as the report is the driver's.
                with self._run.cleanup if self._run else nullcontext():
                    raise
            return self._conclude(None)

    def _load_plugins_for_run(self) -> None:
        try:
            self.load_plugins()
        except LarError as error:
            if not hasattr(self, "plugins"):  # The built-in ones can still take back their verdicts.
                self.plugins = PluginManager(core, discover((), (), ()), self._timeline)
                with suppress(LarError):
                    self.plugins.add_flags(self.flags)
            raise self._arguments.error or error from error.__cause__
        for warning in self.plugins.warnings:
            self.warn(warning)

    def _is_answered(self) -> bool:
        flags, hook = self.flags, self.plugins.hook
        try:
            positional = self._arguments.apply(flags)
        finally:  # A plugin's failure is also the cause of an error about one of its flags.
            if not flags["list_plugins"]:
                require_named(self.plugins.candidates)
        self.console.verbose = flags["verbose"]
        if not self.answer():
            self.console.quiet = flags["quiet"]
            self._path = sole_model(flags, positional, self._path)
            self._command = spell_command(self._path, flags)
            if self._path:
                self._claim_files(self._path)  # An answer may write files too.
            if not hook.lar_answer(path=self._path, flags=flags, console=self.console, hook=hook):
                return False
        self.console.check_written()
        return True

    def _run_stages(self) -> None:
        flags, plugins = self.flags, self.plugins
        self._path = path = plugins.hook.lar_locate_model(path=self._path, flags=flags) or self._path
        if path is None:
            raise no_model(flags)
        self._claim_files(path)
        plugins.hook.lar_before_options(path=path, flags=flags, hook=plugins.hook)
        open_model = cache(partial(plugins.hook.lar_open_model, path=path, flags=flags))
        plugins.create_options(flags, open_model)
        execution, run = Execution(plugins), self._begin(open_model())
        _check_flavour(run)
        stages = Stages(run, plugins, execution, self.enter_stage)
        stages.configure()

        self._is_checked = True
        self._file.confirm()
        self._withdraw_verdicts("the run has not finished: it is still going, or was killed or crashed")
        try:
            stages.load()
            stages.execute()
        except LarError as error:
            stages.explain(error)
            raise

    def _activity(self) -> str:
        """Return words for what the run is doing."""
        state = self.plugins.state
        if flag := state.flag_of.get(state.running[0]) if state.running[0] != CORE else None:
            return f"working on {flag}"
        return {"execute": "running", "after_run": "finishing"}.get(self._stage, "loading")

    def _claim_files(self, model: Path) -> None:
        self._destinations.add_flags(self.flags.outputs())
        plugin_files = (candidate.file for candidate in self.plugins.candidates if candidate.file)
        for file in (model, *self._arguments.files, *plugin_files):
            self._guard.protect(file)
        self._guard.protect_if_needed(lambda: settings_beside(model))

    def _begin(self, model: Model) -> Run:
        state = self.plugins.state
        self._run = run = Run(
            model, self.flags, self.plugins.hook, self.console, self._timeline, self._destinations
        )
        run.plugins = state
        run.cleanup.callback(model.close)
        for warning in self.plugins.warnings:  # A skipped plugin may have had a check to make.
            data = {"gap": True} if warning in self.plugins.skipped else {}
            run.findings.append(Finding("plugin", "warning", warning, data=data))
        if isinstance(model, GraphModel):
            model.running_plugin = lambda: state.running[0]
        return run

    def _withdraw_verdicts(self, reason: str) -> None:
        formats = offered_formats(self.plugins.hook)
        files = {one: old_file(self._arguments, self._path, one.flag) for one in formats}
        if unread := {one: path for one, path in files.items() if path and not self._guard.is_read(path)}:
            from lar.runner.documents import withdraw

            with unwatched():
                withdraw(unread, self._path, reason)

    def _conclude(self, error: BaseException | None) -> dict[str, Any]:
        if error and not hasattr(self, "plugins"):
            raise error
        guard = self._guard
        if not isinstance(error, KeyboardInterrupt):
            error = next(iter(guard.clashes.values()), error)
        # A run that ends before it has opened its inputs cannot tell which files it would have read.
        named = self.flags.outputs() if error and self._is_checked and not self._knows_inputs else {}
        in_doubt = {flag for flag, (path, _) in named.items() if guard.is_foreign(path)}
        self.flags.withhold_outputs(in_doubt)
        if "report" in guard.clashes or (self._file.path and guard.is_read(self._file.path)):
            self._file.give_back()
        elif guard.clashes or "report" in in_doubt:
            self._file.doubt()
        if error and (guard.clashes or not self._is_checked):
            self.flags.withhold_outputs()
        if error and (guard.clashes or in_doubt or not self._is_checked):
            is_interrupt = isinstance(error, KeyboardInterrupt)
            with suppress(LarError):
                self._withdraw_verdicts("interrupted" if is_interrupt else str(explain(error, "lar")))
        run = self._run or self._begin(_UnopenedModel(self._path or Path()))
        return Ending(run, self.plugins, self._file, error, self.reword).conclude(self._command)


def _check_flavour(run: Run) -> None:
    model = run.model
    for label, option in run.plugins.options:
        if not serves(option, model):
            flavours = option.flavours or ()
            raise UsageError(
                f"{label} needs the {' or '.join(sorted({*flavours} - {'generation'} or flavours))} flavour, "
                f"but {model.path} is opened as {model.flavour}",
                model.way_out,
            )
    labels = ", ".join(dict.fromkeys(label for label, _ in run.plugins.options))
    run.console.debug(f"{model.path} is opened as {model.flavour}; options: {labels}")


class _UnopenedModel(Model):
    """Stands in for the model of a run that was refused before one was chosen."""

    flavour = ""

    def read(self) -> NoReturn:
        raise UsageError("the run was refused before its model was opened")

    inference = read
