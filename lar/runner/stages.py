"""The stages of a run, from the model's loading to the plugins' results. It knows hooks, and no option."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lar.context.run import Run
from lar.errors import EngineError, LarError
from lar.runner.execution import Execution
from lar.runner.plugins import PluginManager
from lar.runner.signals import cancel_on_interrupt


class Stages:
    """Takes a run through its stages, and tells `on_stage` of each."""

    def __init__(
        self, run: Run, plugins: PluginManager, execution: Execution, on_stage: Callable[[str], None]
    ) -> None:
        self._run, self._plugins, self._execution, self._on_stage = run, plugins, execution, on_stage
        self._notes_told = 0

    def configure(self) -> None:
        """Run the first hooks.

        After them, the settings are made, and each file that the flags name is known.
        """
        with self._stage("before_load"):
            self._run.hook.lar_configure(run=self._run)
            self._run.hook.lar_before_load(run=self._run)

    def load(self) -> None:
        run = self._run
        with self._stage("load"):
            run.hook.lar_replace_model(run=run)
            run.model.load(run.engine, run.timeline)
            self._tell_notes()
            run.protect_model(run.model)

    def execute(self) -> None:
        """Run the remaining stages.

        After Ctrl-C, the plugins still show and write their results before the interrupt is raised.
        """
        run = self._run
        try:
            with cancel_on_interrupt(run.engine):
                self._prepare()
            stop = self._interrupt if run.progress.stops_gently else None
            with cancel_on_interrupt(run.engine, stop), self._stage("execute"):
                self._execution.execute(run)
        except KeyboardInterrupt:
            self._interrupt()
        run.progress.stopwatch.stop()
        with cancel_on_interrupt(run.engine), self._stage("after_run"):
            run.hook.lar_add_results(run=run)
            run.hook.lar_run_job(run=run)
            run.hook.lar_after_run(run=run)
        if run.interrupted:
            raise KeyboardInterrupt

    def explain(self, error: LarError) -> None:
        """Trace an engine's error to the user's node, and end any error with the command that cures it."""
        run = self._run
        with cancel_on_interrupt(run.engine):
            cure = run.hook.lar_cure_error(run=run, error=error) or []
            if isinstance(error, EngineError):
                from lar.runner.diagnosis import diagnose

                diagnose(run, error)
        error.details += cure

    def _prepare(self) -> None:
        run, hook = self._run, self._run.hook
        with self._stage("after_load"):
            hook.lar_after_load(run=run)
        with self._stage("before_outspec"):
            hook.lar_rewrite(run=run)
            hook.lar_before_outspec(run=run)
            self._tell_notes()
            hook.lar_before_compile(run=run)
        with self._stage("compile"):
            run.model.compile()
        with self._stage("after_outspec"):
            self._execution.prepare(run)
            hook.lar_after_outspec(run=run)

    def _interrupt(self) -> None:
        self._run.interrupted = self._run.stopped = True

    def _tell_notes(self) -> None:
        for line in self._run.model.notes[self._notes_told :]:
            self._run.note(line)
        self._notes_told = len(self._run.model.notes)

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        self._run.console.debug(f"stage {name}")
        self._on_stage(name)
        try:
            with self._run.timeline.span("stage", name):
                yield
        except LarError:
            raise
        except Exception as error:
            raise self._plugins.blame(error, f"the stage {name}") from error
