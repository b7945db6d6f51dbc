"""The framework's part in the iterations: it calls the checks, and drives the executor."""

from lar import text
from lar.context.calls import check_inputs
from lar.context.executor import Need
from lar.context.loop import run_iterations
from lar.context.option import CORE
from lar.context.rounds import Rounds
from lar.context.run import Run
from lar.errors import Fault, LarError, UsageError
from lar.hookspecs import hookimpl
from lar.iteration import Iteration
from lar.results.findings import Finding
from lar.runner.plugins import PluginManager


class Execution:
    """A plugin that is registered after all others, so that its hooks are called last, within any wrapper."""

    def __init__(self, plugins: PluginManager) -> None:
        self._plugins, self._has_run = plugins, False
        plugins.register(CORE, self)
        if plugins.hook.lar_check_inputs.get_hookimpls():
            plugins.register(CORE, _Checks())

    def prepare(self, run: Run) -> None:
        """Refuse what only the final model and inputs show to be impossible, and let the executor plan."""
        executor, carried = run.executor, run.inputs.carried
        if run.inputs.reader:
            run.inputs.reader.check_names(run.model.signature)
        if carried and {Need.CARRIED_STATE, Need.WEIGHT_UPDATES}.isdisjoint(executor.offers):
            raise UsageError(f"{min(carried)} {Need.CARRIED_STATE.value}, so it excludes {executor.flag}")
        executor.prepare()

    def execute(self, run: Run) -> None:
        run.hook.lar_execute(run=run)
        if not self._has_run:  # A loop that used none of the run's steps has not been refused yet.
            run.refuse_second_executor(" or ".join(map(run.plugins.label, self._plugins.own_loops())))

        feed, done = run.inputs.reader, run.progress.next_iteration
        if feed and not run.stopped and done < min(run.iterations, feed.iterations):
            share = f"{done:,} of {text.count(run.iterations, 'iteration')}"
            cause = "--max_time" if run.progress.stopwatch.is_over else "a plugin's loop"
            message = f"{cause} ended the run after {share}, so the rest of the feed is not checked"
            run.add_finding(Finding("feed", "warning", message, data={"gap": True}))

    @hookimpl(trylast=True)
    def lar_execute(self, run: Run) -> bool:
        self._has_run, owner = True, run.plugins.executor_owner
        try:
            run_iterations(run)
        except LarError:
            raise
        except Exception as error:
            raise self._plugins.blame(error, "lar_execute", owner) from error
        left = run.iterations - run.progress.next_iteration
        if left > 0 and not (run.stopped or run.progress.stopwatch.is_over):
            raise Fault(f"the executor of plugin {owner} left {text.count(left, 'iteration')} unfinished")
        return True


class _Checks:
    def __init__(self) -> None:
        self._rounds = Rounds()

    @hookimpl(trylast=True)
    def lar_before_iteration(self, run: Run, iteration: Iteration) -> None:
        check_inputs(run, iteration, self._rounds)
