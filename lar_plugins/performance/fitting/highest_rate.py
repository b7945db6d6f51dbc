"""The search for the callers and threads that take the highest rate within a limit on the p99.

A run that shows a p99 takes up to a minute, so few can be afforded. Each setting's runs are therefore only
timed briefly, and a simulated queue turns those times into a rate. Only the best one gets real requests.
"""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

import numpy as np

from lar import Alternative, DeviceError, EngineError, Iteration, Model, Run
from lar.tensors import Value
from lar.timing.load.capacity import full_rate, highest_rate, provable_rate
from lar.timing.load.figures import P99, P99_REQUESTS, LatencyGoal, summarize_requests
from lar.timing.load.open_loop import WARMING_SHARE, OpenLoop
from lar.timing.load.queueing import Service
from lar.timing.load.result import describe_serving, spell_outcome, spell_rate
from lar.timing.starvation import watch_cpu
from lar_plugins.performance.fitting.candidates import Candidates, Offer, Winner
from lar_plugins.performance.fitting.result import describe_rates

DEFAULT_SECONDS = 180
TIMING_SHARE, MAX_TIMING_S = 0.25, 5
"""The share of the time for timing the settings, and the most seconds for one of them."""
LIKELIEST = 4
"""Each setting is timed as if only so many were left, so that a long list does not starve its head."""
MAX_TIMED_RUNS, FEWEST_TURNS = 2000, 3
MAX_REAL_RUNS, REAL_RUN_S = 4, 30
"""A longer run has a narrower interval, and so confirms a higher rate."""
FEWEST_REQUESTS = 100
"""With fewer, a single slow request is a miss."""
BACK_OFF = 0.9
"""After a run that confirms nothing, the next has at most this share of its rate."""
WORTH_A_RUN = 1.1
"""After a run that confirms a rate, another follows only for a rate so many times as high."""
STANDING = {False: 0, None: 1, True: 2}
BRIEF = "the model's runs are so brief that lar itself limits the rate, and a native server may take more"


@dataclass
class ServerSetting:
    """A number of callers with a number of threads, and what is known of them."""

    callers: Alternative
    threads: Alternative
    service: Service | None = None
    trial: dict[str, Any] = field(default_factory=lambda: {"result": "untried"})

    @property
    def words(self) -> list[str]:
        return [value.words for value in (self.callers, self.threads) if value.flags]


class RateSearch:
    def __init__(
        self, run: Run, offers: Sequence[Offer], goal: LatencyGoal, inputs: Sequence[Mapping[str, Value]]
    ) -> None:
        """`inputs` have the mix of the requests."""
        self._run, self._goal, self._inputs = run, goal, inputs
        self._settings = _likeliest_first(run, offers)
        self._candidates, self._now = Candidates(run), run.pace.clock.now
        self._seconds = run.pace.max_seconds or DEFAULT_SECONDS
        self._deadline = self._now() + self._seconds
        self._runs: list[dict[str, Any]] = []

    def find(self) -> Winner | None:
        """Search, and add the Results. There is no winner if no setting keeps to the limit."""
        run, goal = self._run, self._goal
        self._time_settings()
        timed = [setting for setting in self._settings if setting.service]
        best = max(timed, key=lambda one: (one.trial["simulated_rate"], -one.trial["slowest_ms"]))
        self._confirm(best)
        # A confirmed rate counts first, and then one that kept to the limit in a run too short to prove it.
        served = max(reversed(self._runs), key=lambda one: STANDING[one["passed"]], default=None)
        passed = served["passed"] if served else False
        best.trial["result"] = "best"
        if served:
            # A miss on the way to the highest rate is no failure, so only the search gives a verdict.
            result = describe_serving(served)
            warnings = [finding for finding in result.findings if finding.severity == "warning"]
            run.add_result(replace(result, findings=warnings, verdict=None))
        is_shown = served and served["p99_ms"] is not None and served["kept_pace"]
        rate = served["rate"] if served and is_shown and passed is not False else None
        data = {
            "max_p99_ms": goal.max_p99_ms,
            "needed_rate": goal.rate,
            "passed": passed,
            "undecided": passed is None,
            "rate": rate,
            "flags": [] if passed is False else best.words,
            "callers": best.callers.callers,
            "threads": best.threads.apply(run.engine).threads,
            "trials": [{"flags": setting.words, **setting.trial} for setting in self._settings],
            "runs": [_describe_run(one) for one in self._runs],
        }
        run.add_result(describe_rates(data))
        if passed is False:
            return None
        flags, limit = [*best.callers.flags, *best.threads.flags], f"a p99 of {goal.max_p99_ms:g} ms"
        if rate is None:
            return Winner(flags, f"the likeliest to keep within {limit}, which no run has confirmed")
        remark = f"{spell_rate(rate)} within {limit}" + ("" if passed else ", in a run too short to be sure")
        return Winner([*flags, ("rate", f"{rate:.12g}")], remark)

    def _time_settings(self) -> None:
        """Time each setting with all its callers busy, on the same requests, as far as the time goes."""
        run, settings = self._run, self._settings
        self._candidates.open_default().release()
        deadline = self._now() + TIMING_SHARE * self._seconds
        # A feed may be sorted by size, and a setting may get through only a part of it.
        mixed = random.Random(0).sample(self._inputs, len(self._inputs))
        with run.console.progress("timing the settings", len(settings)) as advance:
            for number, setting in enumerate(settings):
                if (left := deadline - self._now()) <= 0 and sum(bool(one.service) for one in settings) >= 2:
                    return
                # Loading and warming up take a part of the time too.
                share = 0.8 * left / min(LIKELIEST, len(settings) - number)
                self._time(setting, mixed, min(MAX_TIMING_S, max(0, share)))
                advance()

    def _time(self, setting: ServerSetting, inputs: Sequence[Mapping[str, Value]], seconds: float) -> None:
        model = self._open(setting)
        try:
            if setting.threads.fields and (fault := self._candidates.fault(model)):
                setting.trial = {"result": "rejected", "reason": fault}
                return
            loop = self._serve(setting, model, math.inf, inputs, MAX_TIMED_RUNS, seconds)
        except (DeviceError, EngineError) as error:
            if not setting.threads.fields:  # These are the run's own threads, so it is the model that fails.
                raise
            setting.trial = {"result": "rejected", "reason": error.message}
            return
        finally:
            model.release()
        setting.service = service = loop.log.service
        setting.trial = {
            "result": "timed",
            "runs": len(loop.log),
            "full_rate": full_rate(service),
            "slowest_ms": float(np.quantile(service.answer, P99, method="higher")) / 1e6,
            "simulated_rate": highest_rate(service, self._goal.max_p99_ms),
        }

    def _confirm(self, setting: ServerSetting) -> None:
        """Send real requests, at a rate that each run corrects by its own times."""
        goal, model = self._goal, self._open(setting)
        floor, ceiling = 0.0, math.inf
        for _ in range(1 if goal.rate else MAX_REAL_RUNS):
            assert setting.service
            rate = goal.rate or min(ceiling, self._promising_rate(setting.service))
            if rate <= WORTH_A_RUN * floor:
                break
            # A run that is too short for a p99 is worth its time only while all others have missed.
            have_missed = all(one["passed"] is False for one in self._runs)
            if self._runs and self._requests(rate) < (FEWEST_REQUESTS if have_missed else P99_REQUESTS):
                break
            count, left = self._requests(rate), self._deadline - self._now()
            loop = self._serve(setting, model, rate, self._inputs, count, left)
            served = summarize_requests(loop.log, ran_away=loop.ran_away, max_p99_ms=goal.max_p99_ms)
            self._runs.append(served)
            setting.service = loop.log.service
            if loop.log.is_too_brief and BRIEF not in self._run.notes:
                self._run.note(BRIEF)
            if served["passed"]:
                floor = rate
            else:
                ceiling = float(f"{BACK_OFF * rate:.3g}")
        model.release()

    def _promising_rate(self, service: Service) -> float:
        """Return the rate for a real run. If none is likely to be confirmed, half the highest is tried."""
        limit = self._goal.max_p99_ms
        provable = provable_rate(service, limit, lambda rate: max(P99_REQUESTS, self._requests(rate)))
        return provable or highest_rate(service, limit) / 2

    def _requests(self, rate: float) -> int:
        """Return the length of a real run. It leaves time for another, unless that would leave too few."""
        pace, left = self._run.pace, max(0, self._deadline - self._now())
        usual = replace(pace, rate=rate, max_seconds=None).requests()
        if self._goal.rate:  # There is only the one run.
            wanted = rate * left if pace.max_seconds else 2 * usual
        else:
            wanted = rate * left / 2 if pace.max_seconds else max(usual, min(3 * usual, rate * REAL_RUN_S))
        return max(1, int(min(max(wanted, 1.1 * P99_REQUESTS), 0.95 * rate * left)))

    def _serve(
        self,
        setting: ServerSetting,
        model: Model,
        rate: float,
        inputs: Sequence[Mapping[str, Value]],
        count: int,
        seconds: float,
    ) -> OpenLoop:
        run, callers, infer = self._run, setting.callers.callers or 1, model.inference()
        model.prepare(callers, inputs[0])
        with (
            OpenLoop(run, infer, callers, rate, count) as loop,
            run.console.progress(" ".join(setting.words), count, max(seconds, 0)) as advance,
            watch_cpu(run, "fitting") if rate < math.inf else nullcontext(),
        ):
            loop.deadline, loop.must_serve = self._now() + seconds, FEWEST_TURNS * callers
            loop.keeps_outputs, loop.stock = False, inputs
            loop.warming_s = min(loop.warming_s, WARMING_SHARE * seconds / 2)
            loop.serve(_as_iterations(inputs, count), lambda _: advance())
        return loop

    def _open(self, setting: ServerSetting) -> Model:
        return self._candidates.open(setting.threads.apply(self._run.engine))


def _describe_run(served: Mapping[str, Any]) -> dict[str, Any]:
    interval = served["p99_interval_ms"]
    figures = {key: served[key] for key in ("rate", "requests", "p99_ms")}
    return figures | {"p99_at_most_ms": interval and interval[1], "result": spell_outcome(served)}


def _as_iterations(inputs: Sequence[Mapping[str, Value]], count: int) -> Iterator[Iteration]:
    return (Iteration(index, dict(values)) for index, values in enumerate(islice(cycle(inputs), count)))


def _likeliest_first(run: Run, offers: Sequence[Offer]) -> list[ServerSetting]:
    """Return the pairs of callers and threads.

    Callers share the engine's threads. Pairs that fill the cores just once come first, and of those the two
    ends: many callers answer the most, and many threads answer soonest.
    """
    callers = [value for _, value in offers if value.callers] or [Alternative([], callers=run.pace.callers)]
    threads = [value for name, value in offers if name == "threads"] or [Alternative([])]
    cores = max(value.callers or 1 for value in callers)
    cores = max(cores, run.engine.threads)

    def unlikeliness(setting: ServerSetting) -> tuple[float, int, int]:
        count = setting.callers.callers or 1
        width = setting.threads.apply(run.engine).threads or cores
        excess = math.log2(count * width / cores)
        return max(excess, -2 * excess), min(count, width), -count

    return sorted((ServerSetting(one, other) for one in callers for other in threads), key=unlikeliness)
