"""More threads than cores."""

from collections.abc import Iterator
from dataclasses import replace

from lar import text
from lar.engine.idle import let_threads_rest
from lar.models.mdl import GraphModel
from lar.remedies.causes.timed_model import Cause, TimedModel, saving
from lar.timing.cores import usable_cores


def too_many_threads(timed: TimedModel) -> Iterator[Cause]:
    run, model, inputs = timed.run, timed.run.model, timed.input_sets[:1]
    threads, cores = run.engine.threads, usable_cores()
    if not (threads > cores > 0 and run.engine.device.is_cpu):
        return
    words = f"{threads} threads share {text.count(cores, 'core')}, and wait for each other."
    advice = f"Run with --multithread {cores}."
    if not isinstance(model, GraphModel) or not timed.affords(loads=2, runs=7):
        yield Cause("threads", words, advice, 100)
        return

    def time(side: GraphModel) -> float:
        infer = side.inference()
        let_threads_rest(run.pace.clock.sleep)
        return timed.burst_ms(infer, inputs)

    fewer = model.derive()
    fewer.engine = replace(run.engine, threads=cores)
    try:
        share = saving(lambda: time(model), lambda: time(fewer))
    finally:
        fewer.release()
    if share:
        yield Cause("threads", words, advice, 100, 100 * share)
