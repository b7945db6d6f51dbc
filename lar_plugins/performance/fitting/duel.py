"""Timing two sessions in turn, as each would run alone."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lar import Model, Pace, stats
from lar.tensors import Value
from lar.timing.measure import burst_median_ms, in_turn

MIN_GAIN = 0.03
"""Less is not worth a setting, and two sessions with the same ones can differ nearly as much."""
HOPELESS = 1.3
BURST_S = 0.015
MAX_BURST = 200
MAX_PAIRS = 40
# An idle session's threads spin for some 40 ms, and the system counts their time in ticks of up to 10 ms.
POLL_S, MAX_POLLS = 0.011, 20


class Outcome(NamedTuple):
    ratio: stats.Estimate
    """The challenger's time over the holder's."""
    challenger_ms: float
    holder_ms: float

    @property
    def is_win(self) -> bool:
        return self.ratio.value < 1 - MIN_GAIN and self.ratio.is_below(1)


def duel(
    pace: Pace,
    challenger: Model,
    holder: Model,
    input_sets: Sequence[Mapping[str, Value]],
    seconds: float,
    *,
    is_final: bool,
) -> Outcome:
    """Time two models in turn, and return the outcome.

    A preliminary duel ends once its outcome is clear. The final does not, as looking again and again would
    favour luck.
    """
    deadline, ours, theirs = pace.clock.now() + seconds, list[float](), list[float]()
    for turn in range(MAX_PAIRS):
        inputs, start = input_sets[turn % len(input_sets)], pace.clock.now()
        for model, times in in_turn([(challenger, ours), (holder, theirs)], turn):
            infer = model.inference()
            _let_threads_rest()
            times.append(burst_median_ms(pace, infer, [inputs], MAX_BURST, BURST_S))
        outcome = Outcome(
            stats.paired_ratio(ours, theirs), stats.median(ours).value, stats.median(theirs).value
        )
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        is_clear = outcome.is_win or min(ratios) > (HOPELESS if turn < 2 else 1 - MIN_GAIN)
        now = pace.clock.now()
        if now + (now - start) > deadline or (
            not is_final and (is_clear or outcome.ratio.is_above(1 - MIN_GAIN))
        ):
            break
    return outcome


def _let_threads_rest() -> None:
    for _ in range(MAX_POLLS):
        before = time.process_time()
        time.sleep(POLL_S)
        if time.process_time() - before < POLL_S / 10:
            return
