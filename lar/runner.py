"""The stages of a run. It knows hooks, and no option."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from lar import core
from lar.console import Console
from lar.context import Run
from lar.discovery import discover
from lar.errors import ExitCode, LarError, UsageError, explain
from lar.files.destinations import Destinations
from lar.files.write import strict_json, write_json
from lar.flags.arguments import Arguments, no_model, spell_command
from lar.flags.registry import FlagRegistry
from lar.interrupt import cancel_on_interrupt
from lar.plugins import Plugins
from lar.report import SCHEMA, Finding, add_results
from lar.timeline import Timeline


class Runner:
    """Serves one run: apply the arguments to `flags`, then call `run`."""

    def __init__(self, arguments: Arguments, objects: Iterable[object] = ()) -> None:
        self._timeline = Timeline()
        self._given = list(objects)
        found = discover(arguments.values_of("plugin"), self._given, arguments.values_of("no_plugin"))
        self._files = [*arguments.files, *(candidate.file for candidate in found if candidate.file)]
        self.plugins = Plugins(core, found, self._timeline)
        self.flags = FlagRegistry()
        self.plugins.add_flags(self.flags)

    def run(self, path: Path | None) -> dict[str, Any]:
        """Return the report. An error or Ctrl-C is raised, after the report has been written."""
        hook, flags = self.plugins.hook, self.flags
        console = Console(verbose=flags["verbose"], quiet=flags["quiet"])
        if path:
            self._guard(path)  # An answer may write files too.
        if hook.lar_answer(path=path, flags=flags, console=console, hook=hook):
            return {"schema": SCHEMA, "exit_code": int(ExitCode.OK)}
        self._command = spell_command(path, flags)
        path = hook.lar_locate_model(path=path, flags=flags) or path
        if path is None:
            raise no_model(flags)
        destinations = self._guard(path)
        run = self._prepare(path, console, destinations)
        with run.cleanup:
            run.cleanup.callback(run.model.close)
            with self._stage(run, "before_load"):
                hook.lar_before_load(run=run)
            try:
                self._run_stages(run)
            except (Exception, KeyboardInterrupt) as error:
                # An old report that says "all fine" must not outlive a run that broke.
                if not destinations.clashed:
                    self._conclude(run, error)
                raise
            return self._conclude(run)

    def _guard(self, path: Path) -> Destinations:
        destinations = Destinations(self.flags.outputs())
        for file in (path, *self._files):
            destinations.protect(file)
        return destinations

    def _prepare(self, path: Path, console: Console, destinations: Destinations) -> Run:
        options = self.plugins.create_options(self.flags)
        model = self.plugins.hook.lar_open_model(path=path, flags=self.flags)
        for owner, option in options:
            flavours = getattr(option, "flavours", None)
            if flavours is not None and {model.flavour, model.serves_as}.isdisjoint(flavours):
                raise UsageError(
                    f"{self._first_flag(owner)} needs the {' or '.join(sorted(flavours))} flavour, "
                    f"but {path} is opened as {model.flavour}",
                    model.way_out,
                )
        console.debug(f"{path} is opened as {model.flavour}; options: {', '.join(n for n, _ in options)}")
        run = Run(model, self.flags, self.plugins.hook, console, self._timeline, destinations)
        run.given_plugins = self._given
        run.findings += (Finding("plugin", "warning", warning) for warning in self.plugins.warnings)
        run.options = {self._first_flag(owner): option for owner, option in options}
        return run

    def _first_flag(self, plugin: str) -> str:
        return next((f"--{name}" for name in self.flags.given_of(plugin)), f"plugin {plugin}")

    def _run_stages(self, run: Run) -> None:
        hook, model = self.plugins.hook, run.model
        with self._stage(run, "load"):
            model.load(run.engine, run.timeline)
            for line in model.notes:
                run.note(line)
            if any(path.exists() for path, _ in self.flags.outputs().values()):
                for file in model.data_files():
                    run.protect(file)
        try:
            with cancel_on_interrupt(run.engine):
                with self._stage(run, "after_load"):
                    hook.lar_after_load(run=run)
                with self._stage(run, "before_outspec"):
                    hook.lar_before_outspec(run=run)
                with self._stage(run, "compile"):
                    model.compile()
                with self._stage(run, "after_outspec"):
                    hook.lar_after_outspec(run=run)
            stop = partial(_stop_gently, run) if run.stops_gently else None
            with cancel_on_interrupt(run.engine, stop), self._stage(run, "execute"):
                hook.lar_execute(run=run)
        except KeyboardInterrupt:
            run.interrupted = run.stopped = True
        run.stopwatch.stop()
        with cancel_on_interrupt(run.engine), self._stage(run, "after_run"):
            hook.lar_after_run(run=run)
        if run.interrupted:
            raise KeyboardInterrupt

    @contextmanager
    def _stage(self, run: Run, name: str) -> Iterator[None]:
        run.console.debug(f"stage {name}")
        try:
            with self._timeline.span("stage", name):
                yield
        except LarError:
            raise
        except Exception as error:
            raise self.plugins.blame(error, f"the stage {name}") from error

    def _conclude(self, run: Run, error: BaseException | None = None) -> dict[str, Any]:
        """Write the report. What goes wrong with it is raised, unless that would hide `error`."""
        own = {
            "schema": SCHEMA,
            **_outcome(run, error),
            "command": self._command,
            "model": run.model.describe(),
            "environment": run.environment(),
            "findings": [finding.as_json() for finding in run.findings],
            "notes": run.notes,
        }
        report: dict[str, Any] = strict_json(own)
        late: LarError | None = add_results(report, run.report)
        self._write(report)
        try:
            self.plugins.hook.lar_after_report(run=run, report=report)
        except LarError as raised:
            late = late or raised
        if late and error:
            run.console.log(f"warning: {late.message}")
        elif late:
            self._write(report | _outcome(run, late))
            raise late
        return report

    def _write(self, report: dict[str, Any]) -> None:
        if self.flags["report"]:
            write_json(self.flags["report"], report)


def _outcome(run: Run, error: BaseException | None) -> dict[str, Any]:
    if error is None:
        return {"exit_code": int(ExitCode.CHECK_FAILED if run.has_failed else ExitCode.OK)}
    if isinstance(error, KeyboardInterrupt):
        return {"exit_code": int(ExitCode.INTERRUPTED)}
    explained = explain(error, "lar")
    return {"exit_code": int(explained.exit_code), "error": str(explained)}


def _stop_gently(run: Run) -> None:
    run.interrupted = run.stopped = True
