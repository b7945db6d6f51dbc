"""The host's part: filling the pipeline, keeping it full, and flushing it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice

from lar import Iteration, LarError, Run
from lar.tensors import Value
from lar_plugins.pipeline.flow import Flow

OpenFlow = Callable[[Mapping[str, Value]], Flow]
"""Makes devices whose carried values start from these inputs."""


def begun(run: Run) -> Iterator[Iteration]:
    for index in run.turns():
        if run.pace.delay_seconds and index > run.first_iteration:
            time.sleep(run.pace.delay_seconds)
        yield run.begin_iteration(index)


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


def timed(run: Run, flow: Flow, iterations: Iterable[Iteration], *, is_stepwise: bool) -> None:
    """A stepwise run flushes after each micro-batch, which changes no result."""
    names, seconds = [port.name for port in run.model.signature.outputs], run.pace.limits.seconds
    with run.console.progress("running", run.iterations - run.first_iteration, seconds) as advance:
        run.stopwatch.start(seconds)
        for done in _stream(
            flow, iterations, 1 if is_stepwise else run.flags.get("accumulate"), run.pace.period
        ):
            done.outputs = {name: done.outputs[name] for name in names}
            was_stopped = run.stopped
            run.finish_iteration(done)
            advance()
            if run.stopped and not (was_stopped or run.interrupted):
                return  # Its outputs failed a check, so those behind it must not count.


def replay(run: Run, open_flow: OpenFlow, input_sets: Iterable[Mapping[str, Value]], warmup: int) -> None:
    """Run input sets past no hook. Those after the warm-up stand for the run's iterations."""
    sets, first = map(dict, input_sets), run.first_iteration
    for inputs in islice(sets, warmup):
        with open_flow(inputs) as flow:
            flow.put(Iteration(first, inputs))
            flow.take()
    for inputs in islice(sets, 1):
        iterations = (Iteration(index, each) for index, each in enumerate(chain([inputs], sets), first))
        with open_flow(inputs) as flow:
            for _ in _stream(flow, iterations, run.flags.get("accumulate"), 0):
                pass


def _stream(
    flow: Flow, iterations: Iterable[Iteration], group: int | None, period: int
) -> Iterator[Iteration]:
    """Yield them when they are done. Only counts decide when the next is asked for, so runs repeat."""
    try:
        for iteration in iterations:
            flow.put(iteration)
            ends_group = group and (iteration.index + 1) % group == 0
            # The states that plugins save in a checkpoint must not have seen any later iteration.
            is_checkpoint = period and iteration.index % period == 0
            while flow.in_flight > (0 if ends_group or is_checkpoint else flow.window - 1):
                yield flow.take()
    except LarError:
        # An input that cannot be read does not undo those before it.
        while flow.in_flight and not flow.failure:
            yield flow.take()
        raise
    while flow.in_flight:
        yield flow.take()
