"""Splitting a run on a device into the copy in, the computation and the copy out."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from lar import stats
from lar.context.run import Run
from lar.engine.binding import has_own_memory
from lar.engine.resident import ResidentRun, unbindable
from lar.models.base import EngineModel
from lar.tensors import Value, value_bytes

MAX_RUNS = 100
LAUNCHES = 10
TIME_SHARE = 0.3
"""The share of a phase's time limit that this measurement may take."""


class DeviceTimes(NamedTuple):
    """Medians over runs of their own, in which each step waits for the device."""

    runs: int
    copy_in_ms: float
    compute_ms: float
    copy_out_ms: float
    launch_ms: float
    """The part of the computation in which the host queues the kernels."""
    input_bytes: int
    output_bytes: int


def why_not_split(run: Run) -> str:
    device = run.engine.device
    if not isinstance(run.model, EngineModel) or run.executor.is_pipelined:
        return "an iteration is several calls"
    if not has_own_memory(device):
        return (
            f"{device.name} takes its tensors from the host's memory, and makes any copies in its own kernel"
        )
    names = unbindable(run.model._timed_session())
    return f"{names[0]} is not a tensor of numbers, so it cannot be kept on the device" if names else ""


def split_latency(run: Run, sets: Sequence[Mapping[str, Value]]) -> DeviceTimes:
    model, clock = run.model, run.pace.clock
    assert isinstance(model, EngineModel)
    timed = model.inference()
    steps = (
        timed if isinstance(timed, ResidentRun) else ResidentRun(model._timed_session(), run.engine, model)
    )

    def lap(step: Callable[..., object], *arguments: object) -> int:
        start = clock.now_ns()
        step(*arguments)
        return clock.now_ns() - start

    outputs = steps(sets[0])
    deadline, laps, launches = clock.now() + TIME_SHARE * run.pace.limits.seconds, [], []
    for turn in range(min(MAX_RUNS, run.iterations)):
        run.pace.delay()
        inputs = sets[turn % len(sets)]
        laps.append((lap(steps.copy_in, inputs), lap(steps.compute), lap(steps.copy_out)))
        if turn < LAUNCHES:
            steps.copy_in(inputs)
            launches.append(lap(steps.launch))
            steps.compute()
        if clock.now() >= deadline:
            break
    copy_in, compute, copy_out, launch = (
        stats.quantile(t, 0.5) / 1e6 for t in (*zip(*laps, strict=True), launches)
    )
    sizes = sum(map(value_bytes, sets[0].values())), sum(map(value_bytes, outputs))
    return DeviceTimes(len(laps), copy_in, compute, copy_out, launch, *sizes)
