"""Which inputs a check has yet to see."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lar.context.run import Run
from lar.iteration import Iteration
from lar.tensors import Value

if TYPE_CHECKING:
    from lar.graph import Readings, Watch


class Rounds:
    """Gives each distinct set of inputs once, however many iterations there are."""

    def __init__(self, *, every_iteration: bool = False, as_timed: bool = False) -> None:
        """Start with no set seen. `as_timed` keeps the timed outputs where the CPU has widened float16."""
        self.expects_more = True
        """Whether other inputs are likely to follow those just given, so that sessions are worth keeping."""
        self._every_iteration, self._as_timed = every_iteration, as_timed
        self._seen: set[int] = set()

    def is_single(self, run: Run) -> bool:
        """Return whether only one set of inputs is likely to be due in the whole run."""
        if run.model.is_stepped or len(run.inputs.sets) > 1:
            return False
        return run.iterations == 1 or not (self._every_iteration or run.inputs.carried or run.inputs.reader)

    def due(self, run: Run, iteration: Iteration) -> Iterator[Iteration]:
        """Yield the iteration, if its inputs have not been checked yet.

        A low `--iter` limits the timing, not the checks. So the last iteration is followed by one for each
        input set that has had no turn. Those have no outputs.
        """
        if run.progress.call:  # Any number of calls may follow, each on inputs of its own.
            yield iteration
            return
        sets, last = len(run.inputs.sets), max(run.iterations, len(run.inputs.sets)) - 1
        number = iteration.index % sets
        is_stock = not self._every_iteration and _is_same(iteration.inputs, run.inputs.sets[number])
        if not (is_stock and number in self._seen):
            if is_stock:
                self._seen.add(number)
            has_seen_all = is_stock and len(self._seen) == sets and not run.inputs.carried
            self.expects_more = iteration.index < last and not has_seen_all
            if iteration.outputs and not self._as_timed and run.model.widens_float16:
                iteration = replace(iteration, outputs=run.model.outputs_for(iteration.inputs))
            yield iteration
        if iteration.index == run.iterations - 1:
            for index in range(run.iterations, sets):
                if run.stopped:
                    return
                self.expects_more = index < last
                yield Iteration(index, run.inputs.sets[index])

    def readings(self, run: Run, iteration: Iteration, watch: "Watch") -> Iterator["Readings"]:
        """Yield the probe's readings for each input set that has not been checked yet.

        The probe's session is freed after the last of them, before the timed runs.
        """
        for due in self.due(run, iteration):
            yield watch.read(due)
            if not self.expects_more:
                watch.rest()


def _is_same(inputs: Mapping[str, Value], known: Mapping[str, Value]) -> bool:
    """Whether these are the very arrays of an input set, and cannot have changed."""
    return inputs.keys() == known.keys() and all(
        value is known[name] and not (isinstance(value, np.ndarray) and value.flags.writeable)
        for name, value in inputs.items()
    )
