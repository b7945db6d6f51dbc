"""The one loop over iterations, which every executor and every worker is driven by."""

from collections.abc import Iterable, Iterator
from itertools import chain

from lar.context.run import Run
from lar.iteration import Finish, Iteration


def run_iterations(run: Run) -> None:
    """Run all that are left of the run's iterations, and show the progress."""
    left = run.iterations - run.progress.first_iteration
    with run.console.progress("running", left, run.time_limit) as advance:
        drive(run, run.turns(), lambda _: advance())


def drive(run: Run, indices: Iterable[int], on_finished: Finish, *, is_warm: bool = False) -> None:
    """Have the executor run these iterations. Unless it `is_warm`, it is loaded and warmed up first."""
    executor = run.executor
    end = run.record_iteration if executor.is_remote else run.finish_iteration

    def finish(iteration: Iteration) -> None:
        end(iteration)
        on_finished(iteration)

    iterations = (Iteration(index, {}) for index in indices) if executor.is_remote else _begun(run, indices)
    if (first := next(iterations, None)) is None:
        return
    if not is_warm:
        # Only now, so that a check of the first inputs can release its session beforehand.
        run.start_timing(first.inputs)
    # Nothing may hold on to the first iteration, whose outputs can be a whole copy of the weights.
    iterations = chain(iter([first]), iterations)
    del first
    executor.execute(iterations, finish)


def _begun(run: Run, indices: Iterable[int]) -> Iterator[Iteration]:
    waits = run.pace.delay_seconds > 0 and run.pace.callers == 1
    return map(run.begin_iteration, _delayed(run, indices) if waits else indices)


def _delayed(run: Run, indices: Iterable[int]) -> Iterator[int]:
    for index in indices:
        if index > run.progress.first_iteration:
            run.pace.delay()
        yield index
