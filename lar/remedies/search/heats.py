"""The short races between two versions of a model, and the final between the saved files."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from lar import stats
from lar.context.run import Run
from lar.errors import LarError, NoRoomError
from lar.models.base import Model
from lar.remedies.search.kernels import kernels_of, structure
from lar.remedies.search.loading import load
from lar.remedies.search.samples import Values
from lar.remedies.search.versions import Version
from lar.timing.race import MIN_GAIN, Contender, Race, Standing
from lar.timing.time_limit import TimeBudget

TURNS = 200
HEAT_SECONDS, HEAT_TURNS, FINAL_SECONDS, FINAL_TURNS = 0.5, 3, 2, 8
"""A race takes this time before any overtime, or that of these turns if that is longer."""
MAX_FINALS = 3


class Heats:
    """Keeps two versions loaded at the most."""

    def __init__(
        self, run: Run, subject: Model, timed: Sequence[Values], advance: Callable[[], None]
    ) -> None:
        self._run, self._subject, self._timed, self._advance = run, subject, timed, advance
        self._loaded: dict[bytes, Model] = {}
        self._kernels_of = cache(kernels_of)
        # The engine lays out its memory anew in the second run of each size.
        self._warm_ups = 1 if subject.is_stepped else 2
        self.count = 0
        latencies = run.progress.latencies_ns
        self.turn_seconds = 2 * len(timed) * stats.quantile(latencies, 0.5) / 1e9 if latencies else 0.0
        """The time that both sides take for a turn, going by the run's iterations."""

    def ratio(self, first: Version, second: Version, label: str) -> stats.Estimate | None:
        """Return the first's time over the second's, or None if the engine makes the same of both."""
        self._advance()
        if self.come_to_the_same(first, second):
            self._run.console.debug(f"{label}: the engine's kernels are the same")
            return None
        self.count += 1
        self.release(but=(first.digest, second.digest))
        sides = []
        for version, ratio_if_broken in ((first, math.inf), (second, 0)):
            try:
                sides.append(Contender(self._warm(version), self._timed))
            except LarError as error:  # A remedy may leave something that only a later one makes valid.
                if isinstance(error, NoRoomError) or self._run.engine.is_cancelled:
                    raise
                return stats.Estimate(ratio_if_broken, None)
        seconds = max(HEAT_SECONDS, HEAT_TURNS * self.turn_seconds)
        race = Race(self._run.pace, TURNS, seconds, least_turns=HEAT_TURNS, sums_sets=True, takes_best=True)
        standing = race.run(sides[0], sides[1])
        self._run.console.debug(f"{label}: {standing.ratio.as_factor()}")
        return standing.ratio

    def final(self, saved: Model, original: Model, budget: TimeBudget) -> Standing:
        """Race two files on fresh sessions. While noise hides what looks like a gain, go on for a while."""
        pace = replace(self._run.pace, warmup_iterations=self._warm_ups)
        seconds = min(max(FINAL_SECONDS, FINAL_TURNS * self.turn_seconds), max(budget.spare / 2, 1e-3))
        race = Race(
            pace, TURNS, seconds, least_turns=stats.MIN_SAMPLE, reloads=True, sums_sets=True, takes_best=True
        )
        standing = Standing([], [])
        for _ in range(MAX_FINALS):
            start = budget.now()
            more = race.run(Contender(saved, self._timed), Contender(original, self._timed))
            standing = Standing([*standing.first_ns, *more.first_ns], [*standing.second_ns, *more.second_ns])
            self._run.console.debug(f"the final: {standing.ratio.as_factor()}")
            is_open = not standing.is_win and standing.ratio.value < 1 - MIN_GAIN
            if not is_open or budget.spare < budget.now() - start:
                break
        return standing

    def release(self, but: Sequence[bytes] = ()) -> None:
        for digest in self._loaded.keys() - but:
            self._loaded.pop(digest).close()

    def _warm(self, version: Version) -> Model:
        if version.digest not in self._loaded:
            infer = (model := load(self._run, self._subject, version.files)).inference()
            for inputs in [*self._timed] * self._warm_ups:
                infer(inputs)
            self._loaded[version.digest] = model
        return self._loaded[version.digest]

    def come_to_the_same(self, first: Version, second: Version) -> bool:
        """Return whether the engine is known to make the same kernels of both."""
        for one, other in zip(first.files, second.files, strict=True):
            if one.proto == other.proto:
                continue
            if structure(one.proto) == structure(other.proto):
                return False  # The weights' values differ, and those may be what is slow.
            if (kernels := self._kernels_of(one)) is None or kernels != self._kernels_of(other):
                return False
        return True
