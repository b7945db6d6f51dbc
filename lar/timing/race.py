"""Finding out which of two models is faster. They take turns, so that both meet the same machine."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, NamedTuple

from lar import stats
from lar.context.pace import Pace
from lar.engine import Inference
from lar.engine.foreign.session import ForeignInference
from lar.engine.foreign.settings import ForeignEngine
from lar.engine.idle import let_threads_rest
from lar.models.base import Model
from lar.tensors import Value
from lar.timing.measure import burst_median_ms, time_once

MIN_DIFFERENCE = 0.02
"""Two sessions of one model can differ this much, by where their memory lies."""
RESOLUTION = 0.05
"""Two times are called the same, or within a limit, only if noise leaves no more than this open."""
OVERTIME_TURNS, OVERTIME_SECONDS = 16, 3
"""A race whose answer is open may take so many times its turns and its time, unless the user set those."""
MIN_GAIN = 0.03
"""A smaller gain is not worth a change."""
HOPELESS = 1.3
"""A heat is lost at once by a contender that takes this many times as long."""
LOADING_SHARE = 0.5
"""Loading fresh sessions may take this share of a race's time, on top of that time."""
BEST_OF = 5
BURST_RUNS, BURST_S = 200, 0.015


class Contender(NamedTuple):
    """A loaded model, with the inputs to time it on."""

    model: Model
    input_sets: Sequence[Mapping[str, Value]]
    blamed: Callable[[], AbstractContextManager[object]] = nullcontext
    """Its runs are within this context, which may say whose an error is."""


class Standing(NamedTuple):
    """The time of each turn, in nanoseconds, and what follows for the first contender."""

    first_ns: Sequence[float]
    second_ns: Sequence[float]

    @property
    def ratio(self) -> stats.Estimate:
        """The first's time over the second's."""
        return stats.paired_ratio(*self)

    @property
    def medians_ms(self) -> list[float]:
        return [stats.quantile(times, 0.5) / 1e6 for times in self]

    @property
    def verdict(self) -> Literal["faster", "slower", "same"] | None:
        """What the first is, beyond noise and a session's luck, or None if that is undecided."""
        if not (ratio := self.ratio).interval:
            return None
        if ratio.is_above(1 + MIN_DIFFERENCE):
            return "slower"
        if ratio.is_below(1 / (1 + MIN_DIFFERENCE)):
            return "faster"
        return "same" if ratio.is_below(1 + RESOLUTION) and ratio.is_above(1 / (1 + RESOLUTION)) else None

    @property
    def is_win(self) -> bool:
        """Whether the first is surely faster, and by enough to be worth a change."""
        return self.ratio.value < 1 - MIN_GAIN and self.ratio.is_below(1)

    @property
    def is_lost(self) -> bool:
        """Whether further turns are unlikely to make it a win."""
        best = min(first / second for first, second in zip(*self, strict=True))
        bound = HOPELESS if len(self.first_ns) < 3 else 1 - MIN_GAIN
        return best > bound or self.ratio.is_above(1 - MIN_GAIN)

    def at_their_best(self) -> "Standing":
        """Return the least time of each few turns. Other work on the machine only ever adds to a time."""
        size = max(1, min(BEST_OF, len(self.first_ns) // stats.MIN_SAMPLE))
        starts = range(0, len(self.first_ns) - size + 1, size)
        return Standing(*([min(times[start : start + size]) for start in starts] for times in self))

    def as_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "ratio": self.ratio.value, "ratio_interval": self.ratio.interval}


def spell_outcome(verdict: str | None, ratio: float, interval: Sequence[float] | None) -> str:
    """Return the words for a race's `as_json`, such as `1.20 times faster`."""
    if verdict == "same":
        return "no difference beyond noise"
    if verdict:
        return f"{max(ratio, 1 / ratio):.2f} times {verdict}"
    if not interval:
        return "too few runs to tell"
    return f"undecided, as noise allows for {interval[0]:.2f} to {interval[1]:.2f} times as long"


def is_within(ratio: stats.Estimate, limit: float) -> bool | None:
    """Return whether a ratio of times keeps to a limit, or None if noise leaves that open."""
    # Below the luck of a session, a model would fail against itself.
    if ratio.is_above(max(limit, 1 + MIN_DIFFERENCE)):
        return False
    return True if ratio.value <= limit and ratio.is_below(limit * (1 + RESOLUTION)) else None


@dataclass(frozen=True)
class Race:
    """The rules of a race, which lasts for this many turns, or for as many as fit into the seconds.

    If its answer is open by then, it goes into overtime.
    """

    pace: Pace
    turns: int
    seconds: float
    _: KW_ONLY
    least_turns: int = 1
    """So many are run whatever they take."""
    is_heat: bool = False
    """Whether it ends once it is won or lost. Such early looks favour luck, so a final must follow."""
    in_bursts: bool = False
    """Whether a turn is a burst of runs on idle cores, as is fair to sessions whose threads differ."""
    reloads: bool = False
    """Whether each block of turns has fresh sessions, if time allows, so that the interval has their luck."""
    sums_sets: bool = False
    """Whether a turn is a whole run on each input set, so that each set and each phase counts by its time."""
    takes_best: bool = False
    """Whether it goes by `Standing.at_their_best`, which tells a small gain on a busy machine too."""
    limit: float | None = None
    """The ratio of times that is allowed, if the question is whether the first keeps to that."""

    def run(
        self, first: Contender, second: Contender, advance: Callable[[], None] = lambda: None
    ) -> Standing:
        """Time the two in turn, and call `advance` after each turn. Warm them up first, unless it reloads."""
        sides, times, now = (first, second), (array("d"), array("d")), self.pace.clock.now
        standing, start = Standing(*times), now()
        self._play(sides, times, advance)
        most_turns = self.turns * (1 if self.pace.iterations else OVERTIME_TURNS)
        deadline = start + self.seconds * (1 if self.pace.max_seconds else OVERTIME_SECONDS)
        # Each look is a chance for luck to decide, so the turns double between two looks.
        while not (self.is_heat or self._is_clear(standing)):
            done = len(standing.first_ns)
            turns, seconds = min(done, most_turns - done), deadline - now()
            if turns <= 0 or seconds <= (now() - start) / done:
                break
            replace(self, turns=turns, seconds=seconds, least_turns=1)._play(sides, times, lambda: None)
        return standing.at_their_best() if self.takes_best else standing

    def _is_clear(self, standing: Standing) -> bool:
        if self.takes_best:
            standing = standing.at_their_best()
        if self.limit is None:
            return standing.verdict is not None
        return is_within(standing.ratio, self.limit) is not None

    def _play(
        self, sides: Sequence[Contender], times: Sequence["array[float]"], advance: Callable[[], None]
    ) -> None:
        """Add the time of each turn to that side's `times`."""
        standing, now, done = Standing(*times), self.pace.clock.now, len(times[0])
        running, loading, loaded_block = 0.0, 0.0, 0
        infers: dict[int, Inference] = {}
        # The interval's blocks span the whole race, so overtime has only its share of them.
        blocks = stats.BLOCKS * self.turns / (done + self.turns)
        for turn in range(self.turns):
            if turn >= self.least_turns and not self._has_time(turn, running):
                break
            block = int(blocks * max(turn / self.turns, running and running / self.seconds))
            can_load = self.reloads and loading <= LOADING_SHARE * self.seconds * block / stats.BLOCKS
            if not infers or (block > loaded_block and can_load):
                start, loaded_block = now(), block
                infers = {side: self._load(sides[side]) for side in _order(block)}
                loading += now() - start
            start = now()
            for side in _order(done + turn):
                times[side].append(self._time(sides[side], infers[side], done + turn))
            running += now() - start
            advance()
            if self.is_heat and (standing.is_win or standing.is_lost):
                break

    def _has_time(self, turns: int, spent: float) -> bool:
        """Return whether another turn fits. The one that makes an interval possible may run over."""
        return spent + (0 if turns + 1 == stats.MIN_SAMPLE else spent / turns) < self.seconds

    def _load(self, side: Contender) -> Inference:
        if self.reloads:
            side.model.release()
            if isinstance(engine := side.model.engine, ForeignEngine):  # A process has its own luck too.
                engine.installation.end_process()
        with side.blamed():
            infer = side.model.inference()
            for _ in range(self.pace.limits.warmup_iterations if self.reloads else 0):
                infer(side.input_sets[0])
        return infer

    def _time(self, side: Contender, infer: Inference, turn: int) -> float:
        inputs = side.input_sets[turn % len(side.input_sets)]
        with side.blamed():
            if self.sums_sets:
                self.pace.delay()
                latencies = [self.pace.clock.time_call(infer, each)[2] for each in side.input_sets]
                return sum(latencies) / len(latencies)
            if isinstance(infer, ForeignInference):  # A single run would meet a process that has just woken.
                self.pace.delay()
                return infer.burst_ns(inputs, BURST_RUNS, BURST_S)
            if not self.in_bursts:
                return time_once(self.pace, infer, inputs)
            let_threads_rest(self.pace.clock.sleep)
            return 1e6 * burst_median_ms(self.pace, infer, [inputs], BURST_RUNS, BURST_S)


def _order(turn: int) -> tuple[int, int]:
    """Return the sides backwards in every other turn, so that neither always follows the other."""
    return (1, 0) if turn % 2 else (0, 1)
