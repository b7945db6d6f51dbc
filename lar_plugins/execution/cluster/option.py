"""The driver's side: handing out shards, and taking in their results in order."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from distributed import Future

import lar
from lar import Executor, Finding, Iteration, Need, Option, Run, UsageError
from lar.flags import Trait
from lar.judging.in_run import shows_items
from lar.tensors import Value, value_bytes
from lar_plugins.execution.cluster.worker import Job, Shard
from lar_plugins.execution.cluster.workers import Workers, connect

SHARD_S = 0.5
"""A task costs about 10 ms, and a killed worker loses its shard."""
SHARD_BYTES = 2**25
SHARDS_PER_WORKER = 3


class ClusterRun(Option, Executor):
    offers = (Need.ONE_DEVICE, Need.WHOLE_GRAPH)
    is_remote = True

    def __init__(self, flag: str) -> None:
        self.flag = flag
        self._shard_size = 1
        self._connection = ExitStack()

    def lar_configure(self, run: Run) -> None:
        self._run = run
        run.executor, run.progress.stops_gently = self, True
        run.cleanup.push(self._connection)
        for label in run.plugins.not_resumable:
            message = f"{label} keeps what it sees of the iterations on the workers, all but its findings"
            run.add_finding(Finding("cluster", "warning", message))

    def lar_before_outspec(self, run: Run) -> None:
        if not run.feed:
            raise UsageError(f"{self.flag} shares out a feed, so it needs --feed")

    def load(self, inputs: Mapping[str, Value]) -> None:
        run, job = self._run, _job(self._run)
        run.model.release()
        client = connect(run.flags["workers"], run.flags["scheduler"], verbose=run.console.verbose)
        self._workers = workers = Workers(self._connection.enter_context(client), job)
        self._connection.callback(workers.end_job)
        # A shard of nothing has each worker load the model, which then stays out of the timing.
        loads = [
            workers.submit(range(0), workers=[name], allow_other_workers=True) for name in workers.names()
        ]
        if not loads:
            run.note("the scheduler has no workers yet; waiting for one")
        for future in loads:
            if (shard := workers.result(future, lambda: run.stopped)) and shard.error:
                raise shard.error
        run.pace.callers = max(1, len(loads))
        run.report["cluster"] = {"scheduler": run.flags["scheduler"], "workers": len(loads)}

    def execute(self, iterations: Iterator[Iteration], finish: Callable[[Iteration], None]) -> None:
        run, progress, workers = self._run, self._run.progress, self._workers
        spans, pending = self._spans(iterations), deque[Future[Shard]]()
        with self._connection:
            while progress.next_iteration < run.iterations and not (
                run.stopped or progress.stopwatch.is_over
            ):
                run.pace.callers = max(run.pace.callers, len(workers.names()))  # More may have joined.
                while len(pending) < SHARDS_PER_WORKER * run.pace.callers and (span := next(spans, None)):
                    pending.append(workers.submit(span, priority=-span.start))
                if not (pending and (shard := workers.result(pending.popleft(), lambda: run.stopped))):
                    break
                self._take_in(shard, finish)

    def _spans(self, iterations: Iterator[Iteration]) -> Iterator[range]:
        """Yield each shard's iterations.

        A shard ends at the next checkpoint or before, and shards shrink toward the end.
        """
        run, interval = self._run, self._run.progress.checkpoint_interval
        for start in (first.index for first in iterations):
            fair_share = (run.iterations - start) // (2 * run.pace.callers) + 1
            size = min(self._shard_size, fair_share, -start % interval + 1 if interval else fair_share)
            yield range(start, start + 1 + sum(1 for _ in islice(iterations, size - 1)))

    def _take_in(self, shard: Shard, finish: Callable[[Iteration], None]) -> None:
        run = self._run
        if shard.states:
            run.merge_states(shard.states)
        for note in (note for note in shard.notes if note not in run.notes):
            run.note(note)
        for finding in shard.findings:
            known = ((found.check, found.message) for found in run.findings)
            if finding.iteration is not None or (finding.check, finding.message) not in known:
                run.add_finding(finding)
        for iteration in shard.iterations:
            finish(iteration)
        if shard.error:
            raise shard.error

        count = len(shard.iterations)
        size = sum(value_bytes(value) for done in shard.iterations for value in done.outputs.values())
        self._shard_size = max(1, int(count * min(SHARD_S / shard.seconds, SHARD_BYTES / (size or 1), 8)))


def _job(run: Run) -> Job:
    assert run.feed
    own = run.flags.given_with(Trait.DRIVER)
    threads = None
    if run.flags["workers"] and run.engine.threads and "threads" not in run.set_by:
        threads = run.engine.threads = max(1, run.engine.threads // run.flags["workers"])
    return Job(
        token=os.urandom(8).hex(),
        version=lar.__version__,
        folder=Path.cwd(),
        model=run.model.path,
        flags={name: value for name, value in run.flags.as_given().items() if name not in own},
        plugins=run.plugins.given,
        keeps_outputs=run.keeps_outputs,
        shows_items=shows_items(run),
        feed_iterations=run.feed.iterations,
        threads=threads,
        passes=run.model.applied_passes,
        inputs_version=run.inputs.version,
    )
