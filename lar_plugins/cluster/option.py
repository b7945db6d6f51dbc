"""The driver's side: handing out shards, and taking in their results in order."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker

import lar
from lar import EngineError, Finding, Option, Run, UsageError, hookimpl
from lar.tensors import value_bytes
from lar_plugins.cluster.connection import connect
from lar_plugins.cluster.worker import Job, Shard, end_job, run_shard

SHARD_S = 0.5
"""A task costs about 10 ms, and a killed worker loses its shard."""
SHARD_BYTES = 2**25
SHARDS_PER_WORKER = 3
POLL_S = 0.2
DRIVERS_OWN = (
    *("workers", "scheduler", "report", "verbose", "wait_gdb", "model_info", "model_dump", "max_time"),
    *("output_folder", "ckpt", "ckpt_frequency", "ckpt_keep", "html", "compile_svg", "compile_pdf"),
    *("dot", "dot_graph", "dot_around", "dot_radius", "start_op", "end_op"),
)


class Cluster(Option):
    def __init__(self, flag: str) -> None:
        self._flag = flag
        self._shard_size = 1

    @hookimpl(tryfirst=True)
    def lar_before_load(self, run: Run) -> None:
        run.stops_gently = True
        if local := [flag for flag, option in run.options.items() if getattr(option, "is_local", False)]:
            raise UsageError(f"{local[0]} needs the iterations in one process, so it excludes {self._flag}")
        for flag in run.forgetful:
            message = f"{flag} keeps what it sees of the iterations on the workers, all but its findings"
            run.add_finding(Finding("cluster", "warning", message))

    @hookimpl(tryfirst=True)
    def lar_before_outspec(self, run: Run) -> None:
        if not run.feed:
            raise UsageError(f"{self._flag} shares out a feed, so it needs --feed")

    @hookimpl
    def lar_execute(self, run: Run) -> bool:
        if run.first_iteration == run.iterations:
            return True
        job = _job(run)
        run.model.release()
        with connect(run.flags["workers"], run.flags["scheduler"], verbose=run.console.verbose) as client:
            try:
                self._drive(run, client, job)
            finally:
                with suppress(OSError):
                    client.run(end_job, job.token, on_error="ignore")
        return True

    def _drive(self, run: Run, client: Client, job: Job) -> None:
        # A shard of nothing has each worker load the model, which then stays out of the timing.
        loads = [
            _submit(client, job, range(0), workers=[name], allow_other_workers=True)
            for name in client.nthreads()
        ]
        if not loads:
            run.note("the scheduler has no workers yet; waiting for one")
        for future in loads:
            if (shard := _await(run, future)) and shard.error:
                raise shard.error
        run.pace.crew, run.pace.callers = "workers", max(1, len(loads))
        run.report["cluster"] = {"scheduler": run.flags["scheduler"], "workers": len(loads)}
        run.stopwatch.start(run.pace.limits.seconds)

        spans, pending = self._spans(run), deque[Future[Shard]]()
        with run.console.progress("running", run.iterations - run.first_iteration) as advance:
            while not run.stopped and time.perf_counter() < run.stopwatch.deadline:
                run.pace.callers = max(run.pace.callers, len(client.nthreads()))  # More may have joined.
                while len(pending) < SHARDS_PER_WORKER * run.pace.callers and (span := next(spans, None)):
                    pending.append(_submit(client, job, span, priority=-span.start))
                if not (pending and (shard := _await(run, pending.popleft()))):
                    break
                self._take_in(run, shard)
                for _ in shard.iterations:
                    advance()

    def _spans(self, run: Run) -> Iterator[range]:
        """Each ends at the next checkpoint, if not before, and they shrink toward the end."""
        start, period = run.first_iteration, run.pace.period
        while start < run.iterations:
            fair_share = (run.iterations - start) // (2 * run.pace.callers) + 1
            stop = start + min(self._shard_size, fair_share, -start % period + 1 if period else fair_share)
            yield range(start, stop)
            start = stop

    def _take_in(self, run: Run, shard: Shard) -> None:
        if shard.states:
            run.merge_states(shard.states)
        for note in (note for note in shard.notes if note not in run.notes):
            run.note(note)
        for finding in shard.findings:
            if finding.iteration is not None or not any(_is_same(finding, known) for known in run.findings):
                run.add_finding(finding)
        for iteration in shard.iterations:
            run.record_iteration(iteration)
        if shard.error:
            raise shard.error
        count = len(shard.iterations)
        size = sum(value_bytes(value) for done in shard.iterations for value in done.outputs.values())
        self._shard_size = max(1, int(count * min(SHARD_S / shard.seconds, SHARD_BYTES / (size or 1), 8)))


def _job(run: Run) -> Job:
    assert run.feed
    flags = {name: value for name, value in run.flags.as_given().items() if name not in DRIVERS_OWN}
    if run.flags["workers"] and run.engine.threads and not run.flags.get("multithread"):
        flags["multithread"] = run.engine.threads = max(1, run.engine.threads // run.flags["workers"])
    flags |= {"iter": run.iterations, "quiet": True}
    token, plugins = os.urandom(8).hex(), run.given_plugins
    return Job(
        token,
        lar.__version__,
        Path.cwd(),
        run.model.path,
        flags,
        plugins,
        run.keeps_outputs,
        run.feed.iterations,
    )


def _submit(client: Client, job: Job, span: range, **options: Any) -> Future[Shard]:
    # Bound beforehand, or Dask would search the flags for keys of its own.
    return client.submit(partial(run_shard, job, span), key=f"lar-{os.urandom(8).hex()}", **options)


def _await(run: Run, future: Future[Shard]) -> Shard | None:
    """None if the run is stopped meanwhile."""
    # Dask's own timeout would cut off the transfer of a result, and races with its arrival.
    is_done = threading.Event()
    future.add_done_callback(lambda _: is_done.set())
    while not is_done.wait(POLL_S):
        if run.stopped:
            return None
    try:
        return future.result()
    except KilledWorker as error:
        advice = "Run without a cluster to see why."
        raise EngineError("workers keep dying on the same items", advice) from error
    except (OSError, CancelledError) as error:
        raise UsageError("the connection to the cluster was lost") from error


def _is_same(one: Finding, other: Finding) -> bool:
    return (one.check, one.message) == (other.check, other.message)
