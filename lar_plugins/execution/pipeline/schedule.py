"""The host's part: filling the pipeline, keeping it full, and flushing it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice

from lar import Iteration, LarError, Run
from lar.context.updates import UPDATE_INTERVAL
from lar.tensors import Value
from lar_plugins.execution.pipeline.flow import Flow

OpenFlow = Callable[[Mapping[str, Value]], Flow]
"""Makes devices whose carried values start from these inputs."""


def run_alone(open_flow: OpenFlow, iteration: Iteration) -> None:
    """Run one iteration on devices of its own, so that what it does to the weights is dropped."""
    with open_flow(iteration.inputs) as flow:
        flow.put(iteration)
        flow.take()


def run_through(
    run: Run,
    flow: Flow,
    iterations: Iterable[Iteration],
    finish: Callable[[Iteration], None],
    *,
    is_stepwise: bool,
) -> None:
    """Run and finish the iterations. A stepwise run flushes after each, which changes no result."""
    names = [port.name for port in run.model.signature.outputs]
    group = 1 if is_stepwise else run.stash[UPDATE_INTERVAL]
    for done in _stream(flow, iterations, group, run.progress.checkpoint_interval):
        done.outputs = {name: done.outputs[name] for name in names}
        was_stopped = run.stopped
        finish(done)
        if run.stopped and not (was_stopped or run.interrupted):
            return  # Its outputs failed a check, so those behind it must not count.


def replay(run: Run, open_flow: OpenFlow, input_sets: Iterable[Mapping[str, Value]], warmup: int) -> None:
    """Run input sets past no hook. Those after the warm-up stand for the run's iterations."""
    sets, first = map(dict, input_sets), run.progress.first_iteration
    for inputs in islice(sets, warmup):
        run_alone(open_flow, Iteration(first, inputs))
    for inputs in islice(sets, 1):
        iterations = (Iteration(index, each) for index, each in enumerate(chain([inputs], sets), first))
        with open_flow(inputs) as flow:
            for _ in _stream(flow, iterations, run.stash[UPDATE_INTERVAL], 0):
                pass


def _stream(
    flow: Flow, iterations: Iterable[Iteration], group: int | None, period: int
) -> Iterator[Iteration]:
    """Yield each iteration once done. Only counts decide when the next is asked for, so runs repeat."""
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
