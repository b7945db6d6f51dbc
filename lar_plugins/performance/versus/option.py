"""Timing two models. They take turns, so that both meet the same machine."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lar import Finding, Inference, Need, Option, ReferenceModel, Run, stats
from lar.context.coverage import warn_of_gap
from lar.models.stepped import SteppedModel
from lar.references.named import NamedReference
from lar.tensors import Value
from lar.timing.keys import COMPARES_SPEED, GENERATION, MAX_REGRESSION
from lar.timing.measure import in_turn, time_once
from lar_plugins.performance.versus.summary import render

Inputs = Mapping[str, Value]

MIN_DIFFERENCE = 0.02
"""Two sessions of one model can differ this much, by where their memory lies."""
LOADING_SHARE = 0.5
"""Loading fresh sessions may take this share of --max_time, on top of that time."""


class Versus(Option):
    executor_needs = (Need.ONE_PROCESS, Need.ONE_SESSION)

    def lar_configure(self, run: Run) -> None:
        run.stash[COMPARES_SPEED] = True

    def lar_before_load(self, run: Run) -> None:
        self._other = NamedReference(
            run, "versus", str(run.flags["versus"]), run.flags["versus_provider_option"]
        )

    def lar_before_compile(self, run: Run) -> None:
        # Or the threads of the session that has just run would spin on the other's cores.
        engine = replace(run.engine, config={**run.engine.config, "session.force_spinning_stop": "1"})
        self._sides = [ReferenceModel(run, run.model.path, engine, f"--versus {run.model.path}"), self._other]
        for side in self._sides:
            if isinstance(side.model, SteppedModel):
                side.model.stops = False  # Or one side might have no step to time.
            side.load()
            side.feed(run.inputs.sets[0])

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
        engines = (
            {"flavour": run.model.flavour, **run.model.describe_engine(run.engine)},
            self._other.describe_engine(),
        )
        files = run.model.path, self._other.model.path
        paths = [file.name if files[0] == files[1] else str(file) for file in files]
        for side, engine, label in zip(("model", "other"), engines, _labels(paths, engines), strict=True):
            section[side] |= {"label": label, "engine": engine}
        if self._other.model.ignores_device:
            warn_of_gap(
                run, "versus", f"{section['other']['label']} ran on the CPU, as the device takes no node"
            )
        if (generation := run.stash[GENERATION]) and generation["max_new_tokens"] > 1:
            rows = len(np.asarray(next(iter(run.inputs.sets[0].values()))))
            for side in ("model", "other"):
                section[side]["tokens_per_second"] = rows * 1e3 / section[side]["median_ms"]
        run.console.show(*render(section))
        if (allowed := run.stash[MAX_REGRESSION]) is not None:
            section |= {"max_regression_percent": allowed, "passed": _judge(run, change, allowed)}

    def _race(self, run: Run) -> tuple["array[int]", "array[int]"]:
        """Fresh sessions for each block of runs, if time allows, bring their luck into the interval."""
        pace, times = run.pace.thorough(), (array("q"), array("q"))
        count, warmup, seconds = pace.limits
        count = pace.iterations or count // pace.callers
        feeds = [[side.feed(inputs) for inputs in run.inputs.sets] for side in self._sides]
        running = loading = 0.0
        block = -1
        with run.console.progress("timing both", count, seconds) as advance:
            for turn in range(count):
                if running >= seconds:
                    break
                now = int(stats.BLOCKS * max(turn / count, running / seconds))
                if now > block and loading <= LOADING_SHARE * seconds * now / stats.BLOCKS:
                    start, block = pace.clock.now(), now
                    infers = self._reload([sets[0] for sets in feeds], warmup, block)
                    loading += pace.clock.now() - start
                start = pace.clock.now()
                for side in in_turn((0, 1), turn):
                    with self._sides[side].blamed():
                        times[side].append(
                            time_once(pace, infers[side], feeds[side][turn % len(feeds[side])])
                        )
                running += pace.clock.now() - start
                advance()
        for each in self._sides:
            each.model.release()
        return times

    def _reload(self, inputs: list[Inputs], warmup: int, block: int) -> dict[int, Inference]:
        infers = {}
        for number in in_turn((0, 1), block):
            side = self._sides[number]
            side.model.release()
            with side.blamed():
                infers[number] = side.model.inference()
                for _ in range(warmup):
                    infers[number](inputs[number])
        return infers


def _judge(run: Run, change: stats.Estimate, allowed: float) -> bool | None:
    """Return whether the model is within the allowed slowdown, or None if noise leaves that open."""
    limit, other = 1 + allowed / 100, run.flags["versus"]
    # Below the luck of a session, a model would fail against itself.
    if change.is_above(max(limit, 1 + MIN_DIFFERENCE)):
        message = f"{change.value - 1:.1%} slower than {other}, and {allowed:g}% is allowed"
        run.add_finding(Finding("versus", "error", message))
        return False
    if change.value > limit or not change.interval:
        question = f"whether it is over {allowed:g}% slower than {other}"
        warn_of_gap(run, "versus", f"noise leaves open {question}: raise --iter and --max_time")
        return None
    run.console.show(f"  passed --max_regression {allowed:g}%")
    return True


def _labels(paths: Sequence[str], engines: Sequence[Mapping[str, Any]]) -> list[str]:
    """Call each side by its file, and by the settings in which it differs from the other."""
    labels = []
    for label, own, other in zip(paths, engines, engines[::-1], strict=True):
        differing = {key: value for key, value in own.items() if value != other.get(key)}
        label += f" as {own['flavour']}" * ("flavour" in differing and own["flavour"] != "mdl")
        label += f" on {own.get('device')}" * ("device" in differing)
        if "opt_level" in differing and "opt_level" in other:
            label += f" at --opt_level {own['opt_level']}"
        if (options := differing.get("provider_options")) and "device" not in differing:
            label += f" with {', '.join(map('='.join, options.items()))}"
        labels.append(label)
    return labels
