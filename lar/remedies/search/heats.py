"""Short races between two versions of a model."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from lar import stats
from lar.context.run import Run
from lar.errors import EngineError
from lar.models.base import Model
from lar.remedies.search.kernels import kernels_of, structure
from lar.remedies.search.loading import load
from lar.remedies.search.samples import Values
from lar.remedies.search.versions import Version
from lar.timing.race import Contender, Race

TURNS, SECONDS, LEAST_TURNS = 200, 0.6, 3


class Heats:
    """Keeps two versions loaded at the most."""

    def __init__(
        self, run: Run, subject: Model, timed: Sequence[Values], advance: Callable[[], None]
    ) -> None:
        self._run, self._subject, self._timed, self._advance = run, subject, timed, advance
        self._loaded: dict[bytes, Model] = {}
        self._kernels_of = cache(kernels_of)
        self.count = 0

    def ratio(self, first: Version, second: Version, label: str) -> stats.Estimate | None:
        """Return the first's time over the second's, or None if the engine makes the same of both."""
        self._advance()
        if self._come_to_the_same(first, second):
            self._run.console.debug(f"{label}: the engine's kernels are the same")
            return None
        self.count += 1
        self.release(but=(first.digest, second.digest))
        sides = []
        for version, ratio_if_broken in ((first, math.inf), (second, 0)):
            try:
                sides.append(Contender(self._warm(version), self._timed))
            except EngineError:  # A remedy may leave something that only a later one makes valid.
                if self._run.engine.is_cancelled:
                    raise
                return stats.Estimate(ratio_if_broken, None)
        race = Race(self._run.pace, TURNS, SECONDS, least_turns=LEAST_TURNS, sums_sets=True, takes_best=True)
        standing = race.run(sides[0], sides[1])
        self._run.console.debug(f"{label}: {standing.ratio.as_factor()} in {len(standing.first_ns)} turns")
        return standing.ratio

    def release(self, but: Sequence[bytes] = ()) -> None:
        for digest in self._loaded.keys() - but:
            self._loaded.pop(digest).close()

    def _warm(self, version: Version) -> Model:
        if version.digest not in self._loaded:
            infer = (model := load(self._run, self._subject, version.files)).inference()
            # The engine lays out its memory anew in the second run of each size.
            for inputs in [*self._timed] * (1 if model.is_stepped else 2):
                infer(inputs)
            self._loaded[version.digest] = model
        return self._loaded[version.digest]

    def _come_to_the_same(self, first: Version, second: Version) -> bool:
        for one, other in zip(first.files, second.files, strict=True):
            if one.proto == other.proto:
                continue
            if structure(one.proto) == structure(other.proto):
                return False  # The weights' values differ, and those may be what is slow.
            if (kernels := self._kernels_of(one)) is None or kernels != self._kernels_of(other):
                return False
        return True
