"""Showing the checks each call that an iteration is made of."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lar.context.rounds import Rounds
from lar.context.run import Run
from lar.iteration import Iteration
from lar.models.stepped import Call, SteppedModel


class _Stopped(Exception):
    """A check has failed, so the later calls would only repeat its finding."""


def check_inputs(run: Run, iteration: Iteration, rounds: Rounds) -> None:
    """Give an iteration's calls to the checks. `rounds` keeps a run of many from being replayed twice."""
    if isinstance(run.model, SteppedModel):
        for due in rounds.due(run, iteration):
            _check_calls(run, run.model, due)
    else:
        run.hook.lar_check_inputs(run=run, iteration=iteration)


def _check_calls(run: Run, model: SteppedModel, iteration: Iteration) -> None:
    """Replay the iteration, and give each call to the checks as an iteration of the model's graph."""

    @contextmanager
    def checking(call: Call) -> Iterator[None]:
        checked = Iteration(iteration.index, model.graph_inputs(call))
        with run.progress.in_call(call):
            run.hook.lar_check_inputs(run=run, iteration=checked)
            if run.stopped and not run.interrupted:
                raise _Stopped
            yield
            checked.outputs = model.graph_outputs(call)
            run.hook.lar_after_call(run=run, iteration=checked)
        if run.stopped and not run.interrupted:
            raise _Stopped

    with suppress(_Stopped):
        model.replay(iteration.inputs, checking)
