"""Timing each size in a run of its own."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from lar import LarError, Need, Option, Run, UsageError, text
from lar.analysis.reruns import check_same_passes, rewriters_flags, run_again
from lar.analysis.timing import measure
from lar.flags import Trait
from lar.shared.settings import SweepAxis

NAMES_SHOWN = 15


class Sweep(Option):
    executor_needs = (Need.ONE_PROCESS, Need.ONE_SESSION)

    def __init__(self, name: str, sizes: Sequence[int]) -> None:
        self._name, self._sizes = name, sizes

    def lar_after_load(self, run: Run) -> None:
        if run.feed:
            raise UsageError("--sweep times fixed inputs, so it excludes a feed")
        # A dimension's name wins over a setting's.
        offered = chain(*run.hook.lar_sweep_axes(run=run))
        axes: list[SweepAxis] = sorted(offered, key=lambda axis: not axis.counts_items)
        if not (found := [axis for axis in axes if self._name in axis.names]):
            known = list(dict.fromkeys(axis.names[0] for axis in axes))
            raise UsageError(
                f"--sweep: the model's inputs have no dimension {self._name!r}",
                f"It takes {text.listing(known, NAMES_SHOWN)}.",
                *text.suggestion(self._name, (name for axis in axes for name in axis.names)),
            )
        self._axis = found[0]
        if self._axis.most and max(self._sizes) > self._axis.most:
            raise UsageError(f"--sweep {self._name}: expected whole numbers from 1 to {self._axis.most}")

    def lar_after_run(self, run: Run) -> None:
        if run.stopped:
            return
        run.model.release()
        points: list[dict[str, Any]] = []
        run.report["sweep"] = {"name": self._name, "points": points}
        try:
            with run.console.progress("sweeping", len(self._sizes)) as advance:
                for size in self._sizes:
                    run.pace.pause()
                    points.append(self._measure(run, size))
                    advance()
        finally:  # A size that fails does not take the others with it.
            if points:
                run.console.show(*_render(self._name, points))

    def _measure(self, run: Run, size: int) -> dict[str, Any]:
        def take_the_pace(inner: Run) -> None:
            pace, own = run.pace, inner.pace
            own.iterations, own.warmup_iterations = pace.iterations, pace.warmup_iterations
            own.max_seconds, own.is_thorough, own.clock = pace.max_seconds, True, pace.clock

        flags = run.flags.setup_as_given() | run.flags.given_with(Trait.NUMBERS | Trait.SPEED)
        flags |= {**rewriters_flags(run), **self._axis.flags(size)}
        try:
            inner = run_again(run.model.path, flags, run.plugins.given, take_the_pace)
            check_same_passes(run.model.applied_passes, inner)
        except LarError as error:
            raise type(error)(f"--sweep {self._name}={size}: {error.message}", *error.details) from error
        if size == self._sizes[0]:
            self._tell_of_left_out(run, inner)
        timing = measure(inner)
        rate = timing.runs_per_second if self._axis.counts_items else None
        return {"size": size, **timing.as_json(), "items_per_second": rate and rate * size}

    def _tell_of_left_out(self, run: Run, inner: Run) -> None:
        absent = (name for name in run.plugins.with_options if name not in inner.plugins.with_options)
        flags = filter(None, map(run.plugins.flag_of.get, absent))
        if others := [flag for flag in flags if run.plugins.options[flag] is not self]:
            run.note(f"the sweep's runs are without {text.listing(others)}")


def _render(name: str, points: Sequence[Mapping[str, Any]]) -> list[str]:
    def row(point: Mapping[str, Any]) -> list[str]:
        bounds = point["median_interval_ms"]
        return [
            f"{point['size']:,}",
            f"{point['iterations']:,}",
            text.duration(point["median_ms"]),
            f"{(bounds[1] - bounds[0]) / 2 / point['median_ms']:.1%}" if bounds else "-",
            text.duration(point["p90_ms"]) if point["p90_ms"] else "-",
            "-" if point["cpu_percent"] is None else f"{point['cpu_percent']:.0f}%",
            *(text.rate(rate) for rate in (point["runs_per_second"], point["items_per_second"]) if rate),
        ]

    head = [
        name,
        "runs",
        "median",
        "±",
        "p90",
        "CPU",
        "runs/s",
        *["items/s"] * bool(points[0]["items_per_second"]),
    ]
    return [f"sweep over {name}", *text.table([head, *map(row, points)], right=range(len(head)))]
