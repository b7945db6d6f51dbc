"""--sweep: latency and throughput over a named dimension, the engine's threads or the callers."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import lar
from lar import Flags, LarError, Option, Run, UsageError, hookimpl, text
from lar.flags import integer, setting

MAX_POINTS = 100
MAX_THREADS = 1024
# What may be swept beside dimensions, and the flag that sets it.
FLAGS = {"threads": "multithread", "multithread": "multithread", "thread": "thread", "callers": "thread"}
BATCH = ("batch", "batch_size")
OWN = ("sweep", "iter", "warmup_iter", "max_time")


@hookimpl
def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "sweep",
        "Time each size of a named dimension, like batch=1,8,32, or each number of threads or callers.",
        metavar="NAME=N,N,...",
        parse=_points,
    )


@hookimpl
def lar_create_option(flags: Flags) -> Option | None:
    return Sweep(*flags["sweep"]) if flags["sweep"] else None


def _points(words: str) -> tuple[str, list[int]]:
    if "=" not in words:
        raise ValueError("expected a name and sizes, like batch=1,8,32")
    name, sizes = setting(words)
    parse = integer(1, MAX_THREADS) if name in FLAGS else integer(1)
    points = list(dict.fromkeys(map(parse, re.split(r"\s*,\s*", sizes.strip("{}[], ")))))
    if len(points) > MAX_POINTS:
        raise ValueError(f"expected at most {MAX_POINTS} sizes")
    return name, points


class Sweep(Option):
    is_local = True

    def __init__(self, name: str, sizes: Sequence[int]) -> None:
        self._name, self._sizes = name, sizes

    @hookimpl
    def lar_after_load(self, run: Run) -> None:
        if run.feed:
            raise UsageError("--sweep times fixed inputs, so it excludes a feed")
        shapes = (port.shape or () for port in run.model.signature.inputs)
        names = (dim for shape in shapes for dim in shape if isinstance(dim, str))
        dims = list(dict.fromkeys(term.strip() for name in names for term in (name, *name.split("+"))))
        self._flag = (
            "dim" if self._name in dims else "batch_size" if self._name in BATCH else FLAGS.get(self._name)
        )
        if self._flag is None:
            raise UsageError(
                f"--sweep: the model's inputs have no dimension {self._name!r}",
                f"It takes {', '.join([*dims[:12], 'batch', 'threads'])} or callers.",
                *text.suggestion(self._name, [*dims, *BATCH, *FLAGS]),
            )

    @hookimpl(trylast=True)
    def lar_after_run(self, run: Run) -> None:
        if run.stopped:
            return
        run.model.release()
        kept = (*run.flags.setup_as_given(), *OWN)
        if others := [flag for flag in run.options if flag[:2] == "--" and flag[2:] not in kept]:
            run.note(f"the sweep's runs are without {text.listing(others)}")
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
        assert self._flag
        flags = run.flags.setup_as_given()
        flags[self._flag] = [*flags.get("dim", ()), {self._name: size}] if self._flag == "dim" else size
        pace = run.pace.thorough()
        pace.callers = int(flags.get("thread", 1))
        flags.update(zip(("iter", "warmup_iter", "max_time"), pace.limits, strict=True))
        try:
            timing = lar.run(run.model.path, plugins=run.given_plugins, **flags, quiet=True)["timing"]
        except LarError as error:
            raise type(error)(f"--sweep {self._name}={size}: {error.message}", *error.details) from error
        is_sized = self._flag in ("dim", "batch_size")
        return {
            "size": size,
            **timing,
            "items_per_second": timing["runs_per_second"] * size if is_sized else None,
        }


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
