"""--versus: is another model faster? The two take turns, so that both meet the same machine."""

import time
from array import array
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lar import Counterpart, Flags, Inference, Option, Run, hookimpl, stats, text
from lar.flags import path
from lar.tensors import Value

Inputs = Mapping[str, Value]

MIN_DIFFERENCE = 0.02
"""Two sessions of one model can differ this much, by where their memory lies."""
LOADING_SHARE = 0.5
"""Of --max_time, that may be spent on top of it to load fresh sessions."""


@hookimpl
def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "versus",
        "Time another model in turn with this one, and say which is faster.",
        metavar="MODEL",
        parse=path,
    )


@hookimpl
def lar_create_option(flags: Flags) -> Option | None:
    return Versus() if flags["versus"] else None


class Versus(Option):
    is_local = True

    # Last, to start from the engine's final settings.
    @hookimpl(trylast=True)
    def lar_before_load(self, run: Run) -> None:
        # Or the threads of the session that has just run would spin on the other's cores.
        engine = replace(run.engine, config={**run.engine.config, "session.force_spinning_stop": "1"})
        self._sides = [
            Counterpart(run, file, engine, f"--versus {file}")
            for file in (run.model.path, run.flags["versus"])
        ]

    @hookimpl
    def lar_before_outspec(self, run: Run) -> None:
        for side in self._sides:
            side.load()
            side.feed(run.input_sets[0])

    @hookimpl(trylast=True)
    def lar_after_run(self, run: Run) -> None:
        if run.stopped:
            return
        run.model.release()
        run.pace.pause()
        ours, theirs = self._race(run)
        change = stats.paired_ratio(ours, theirs)
        is_slower, is_faster = change.is_above(1 + MIN_DIFFERENCE), change.is_below(1 / (1 + MIN_DIFFERENCE))
        run.report["versus"] = section = {
            "path": run.flags["versus"],
            "verdict": "slower"
            if is_slower
            else "faster"
            if is_faster
            else "same"
            if change.interval
            else None,
            "ratio": change.value,
            "ratio_interval": change.interval,
            "model": stats.summarize(ours),
            "other": stats.summarize(theirs),
        }
        run.console.show(*_render(str(run.model.path), section, change))

    def _race(self, run: Run) -> tuple["array[int]", "array[int]"]:
        """Fresh sessions for each block of runs, if time allows, bring their luck into the interval."""
        pace, times = run.pace.thorough(), (array("q"), array("q"))
        count, warmup, seconds = pace.limits
        count = pace.iterations or count // pace.callers
        feeds = [[side.feed(inputs) for inputs in run.input_sets] for side in self._sides]
        running = loading = 0.0
        block = -1
        with run.console.progress("timing both", count, seconds) as advance:
            for turn in range(count):
                if running >= seconds:
                    break
                now = int(stats.BLOCKS * max(turn / count, running / seconds))
                if now > block and loading <= LOADING_SHARE * seconds * now / stats.BLOCKS:
                    start, block = time.perf_counter(), now
                    infers = self._reload([sets[0] for sets in feeds], warmup, backwards=bool(block % 2))
                    loading += time.perf_counter() - start
                start = time.perf_counter()
                for side in (1, 0) if turn % 2 else (0, 1):
                    with self._sides[side].blamed():
                        times[side].append(_nanoseconds(infers[side], feeds[side][turn % len(feeds[side])]))
                    if pace.delay_seconds:
                        time.sleep(pace.delay_seconds)
                running += time.perf_counter() - start
                advance()
        for each in self._sides:
            each.model.release()
        return times

    def _reload(self, inputs: list[Inputs], warmup: int, *, backwards: bool) -> dict[int, Inference]:
        infers = {}
        for number in (1, 0) if backwards else (0, 1):
            side = self._sides[number]
            side.model.release()
            with side.blamed():
                infers[number] = side.model.inference()
                for _ in range(warmup):
                    infers[number](inputs[number])
        return infers


def _nanoseconds(infer: Inference, inputs: Inputs) -> int:
    start = time.perf_counter_ns()
    infer(inputs)
    return time.perf_counter_ns() - start


def _render(name: str, section: Mapping[str, Any], change: stats.Estimate) -> list[str]:
    other, factor = str(section["path"]), max(change.value, 1 / change.value)
    verdict = {"same": "no difference beyond noise", None: "too few runs to tell"}.get(
        section["verdict"], f"{name} is {factor:.2f} times {section['verdict']} than {other}"
    )
    rows = [
        (text.duration(section[side]["median_ms"]), label)
        for side, label in (("model", name), ("other", other))
    ]
    return [
        f"versus: {verdict}",
        *text.table(
            [("median", f"of {text.count(section['model']['iterations'], 'run')} in turn"), *rows], right=[0]
        ),
        f"  the first takes {change.as_factor()} the second's time",
    ]
