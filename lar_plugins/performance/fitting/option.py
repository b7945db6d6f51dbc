"""Choosing between the search for the least time and that for the highest rate, and writing the winner."""

from collections.abc import Mapping
from itertools import chain

from lar import Iteration, Need, Option, Run
from lar.files import open_whole
from lar.flags import Trait, format_flagfile
from lar.tensors import Value
from lar.timing.even_sample import RandomSample
from lar.timing.load.figures import LATENCY_GOAL
from lar_plugins.performance.fitting.candidates import Winner
from lar_plugins.performance.fitting.fastest import FastestSearch
from lar_plugins.performance.fitting.highest_rate import RateSearch

MAX_SAMPLE = 2000


class Fitting(Option):
    flavours = ("mdl", "lite")
    executor_needs = (Need.ONE_PROCESS, Need.ONE_SESSION)
    is_resumable = True

    def lar_before_load(self, run: Run) -> None:
        self._goal = run.stash[LATENCY_GOAL]
        self._sample = RandomSample[Mapping[str, Value]](MAX_SAMPLE)

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        if self._goal and run.feed:
            self._sample.offer(iteration.inputs, iteration.inputs)

    def lar_run_job(self, run: Run) -> None:
        if run.stopped:
            return
        run.model.release()
        run.pace.pause()
        tunables = chain(*run.hook.lar_tunables(flags=run.flags, inputs=run.model.signature.inputs))
        offers = [(one.names[0], value) for one in tunables for value in one.alternatives(run)]
        offers.sort(key=lambda offer: offer[1].rank)
        if self._goal:
            winner = RateSearch(run, offers, self._goal, self._sample.items or run.inputs.sets).find()
        else:
            winner = FastestSearch(run, offers).find()
        if winner and run.flags["fitting_output"]:
            _write_flagfile(run, winner)


def _write_flagfile(run: Run, winner: Winner) -> None:
    """Write the winner with the user's settings, beside which it was found."""
    flags = list(winner.flags)
    for name, given in run.flags.given_with(Trait.SPEED).items():
        flags += [(name, value) for value in (given if isinstance(given, list) else [given])]
    with open_whole(path := run.flags["fitting_output"]) as file:
        file.write(format_flagfile(f"Fitted to {run.model.path.name}: {winner.remark}.", flags).encode())
    run.console.show(f"wrote {path}; use it with --flagfile")
