"""The host's part: filling the pipeline, keeping it full, and flushing it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice

from lar import Iteration, LarError, Run
from lar.tensors import Value
from lar_plugins.pipeline.flow import Flow

OpenFlow = Callable[[Mapping[str, Value]], Flow]
"""Makes devices whose carried values start from these inputs."""


def stream(
    flow: Flow, iterations: Iterable[Iteration], flushes_after: Callable[[int], bool]
) -> Iterator[Iteration]:
    """Yield them when they are done. Only counts decide when the next is asked for, so runs repeat."""
    try:
        for iteration in iterations:
            flow.put(iteration)
            while flow.in_flight > (0 if flushes_after(iteration.index) else flow.window - 1):
                yield flow.take()
    except LarError:
        # An input that cannot be read does not undo those before it.
        while flow.in_flight and not flow.failure:
            yield flow.take()
        raise
    while flow.in_flight:
        yield flow.take()


def ends_group(index: int, group: int | None) -> bool:
    """Whether the weights change after this iteration, when they do so once in `group`."""
    return group is not None and (index + 1) % group == 0


def warm_up(run: Run, open_flow: OpenFlow, first: Iteration) -> None:
    """As `Run.warm_up`. What it does to the weights is dropped with its devices."""
    count = run.pace.limits.warmup_iterations
    with (
        run.timeline.span("run", "warm-up"),
        run.console.progress("warming up", count) as advance,
        open_flow(first.inputs) as flow,
    ):
        for _ in run.pace.turns(count):
            flow.put(Iteration(first.index, first.inputs))
            run.warmup_latencies_ns.append(flow.take().latency_ns)
            advance()
    if count:
        run.pace.pause()


def begun(run: Run, turns: Iterable[int]) -> Iterator[Iteration]:
    for index in turns:
        if run.pace.delay_seconds:
            time.sleep(run.pace.delay_seconds)
        yield run.begin_iteration(index)


def replay(
    open_flow: OpenFlow, input_sets: Iterable[Mapping[str, Value]], warmup: int, first: int, group: int | None
) -> None:
    """Run input sets past no hook. Those after the warm-up count as iterations from `first`."""
    sets = iter(input_sets)
    for inputs in islice(sets, warmup):
        with open_flow(inputs) as flow:
            flow.put(Iteration(first, dict(inputs)))
            flow.take()
    for inputs in islice(sets, 1):
        iterations = (Iteration(index, dict(each)) for index, each in enumerate(chain([inputs], sets), first))
        with open_flow(inputs) as flow:
            for _ in stream(flow, iterations, lambda index: ends_group(index, group)):
                pass
