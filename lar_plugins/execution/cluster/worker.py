"""A worker's side: one run of lar for each job, which waits on a thread for shards."""

import contextlib
import copy
import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import lar
from lar import Finding, Iteration, LarError, Run, UsageError
from lar.context.loop import drive
from lar.experiment.reruns import check_same_passes
from lar.graph.passes import AppliedPass

MAX_ENDED_JOBS = 1000
IDLE_S = 300
"""After this long without a shard, the model is freed. Its driver may have been killed."""


class Job(NamedTuple):
    token: str
    version: str
    folder: Path
    """What the paths in the flags are relative to."""
    model: Path
    flags: Mapping[str, Any]
    plugins: Sequence[object]
    keeps_outputs: bool
    shows_items: bool
    feed_iterations: int
    threads: int | None
    """Each worker's share of the engine's threads, unless the flags settle that."""
    passes: Sequence[AppliedPass]
    inputs_version: int


@dataclass
class Shard:
    iterations: list[Iteration] = field(default_factory=list)
    """The iterations that ended, without their inputs."""
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    states: Mapping[str, Any] = field(default_factory=dict)
    """What the plugins gathered in this shard alone."""
    seconds: float = 0
    error: LarError | None = None


class _Served(BaseException):
    """Ends a worker's run before its last stage, in which plugins would write the driver's files."""


class Server:
    """A plugin that takes over the iterations of the worker's run."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._orders: queue.SimpleQueue[tuple[range, Future[Shard]] | None] = queue.SimpleQueue()
        self._ended: Future[Shard] = Future()
        threading.Thread(target=self._live, name="lar-worker", daemon=True).start()

    def serve(self, span: range) -> Shard | None:
        """Run a shard, or return None if the run had already ended for want of work."""
        self._orders.put((span, answer := Future[Shard]()))
        wait([answer, self._ended], return_when=FIRST_COMPLETED)
        if answer.done():
            return answer.result()
        return self._ended.result() if self._ended.result().error else None

    def close(self) -> None:
        self._orders.put(None)

    def lar_before_load(self, run: Run) -> None:
        run.progress.is_on_worker, run.inputs.version = True, self._job.inputs_version
        run.inputs.are_shown = self._job.shows_items
        run.engine.threads = self._job.threads or run.engine.threads

    def lar_execute(self, run: Run) -> NoReturn:
        if not run.feed or run.feed.iterations != self._job.feed_iterations:
            raise UsageError("its copy of the feed has another length")
        check_same_passes(self._job.passes, run)
        run.start_timing(run.inputs.sets[0])
        blank = copy.deepcopy(run.save_states())
        with contextlib.suppress(queue.Empty):
            while order := self._orders.get(timeout=IDLE_S):
                run.restore_states(copy.deepcopy(blank))
                order[1].set_result(self._run_shard(run, order[0]))
        raise _Served

    def _run_shard(self, run: Run, span: range) -> Shard:
        shard, began = Shard(), time.perf_counter()
        run.stopped = False
        del run.findings[:], run.notes[:], run.progress.latencies_ns[:]

        def keep(iteration: Iteration) -> None:
            outputs = iteration.outputs if self._job.keeps_outputs else {}
            shard.iterations.append(replace(iteration, inputs={}, outputs=outputs))

        try:
            drive(run, itertools.takewhile(lambda _: not run.stopped, span), keep, is_warm=True)
        except LarError as error:
            shard.error = error
        shard.findings = [replace(finding, repro_case=None) for finding in run.findings]
        shard.notes, shard.states = run.notes.copy(), copy.deepcopy(run.save_states())
        shard.seconds = time.perf_counter() - began
        return shard

    def _live(self) -> None:
        job, ending = self._job, Shard()
        try:
            lar.run(job.model, plugins=[self, *job.plugins], **{**job.flags, "quiet": True})
        except _Served:
            pass
        except LarError as error:
            advice = "Each worker must be able to read the model and the data under the same paths."
            ending.error = type(error)(f"a worker: {error.message}", *error.details, advice)
        except BaseException as error:
            ending.error = lar.Fault(f"a fault on a worker: {type(error).__name__}: {error}")
        self._ended.set_result(ending)


_servers: dict[str, Server] = {}
_ended: deque[str] = deque(maxlen=MAX_ENDED_JOBS)
_jobs_lock = threading.Lock()
"""This lock guards the two above, and is never held for long: `end_job` runs on the worker's event loop."""
_shard_lock = threading.Lock()


def run_shard(job: Job, span: range) -> Shard:
    """Run one shard, as a Dask task. The shards of one process run one at a time."""
    if job.version != lar.__version__:
        return Shard(error=UsageError(f"a worker has lar {lar.__version__}, and this is {job.version}"))
    with _shard_lock, contextlib.chdir(job.folder) if job.folder.is_dir() else contextlib.nullcontext():
        while server := _server_for(job):
            if shard := server.serve(span):
                return shard
            with _jobs_lock:
                _servers.pop(job.token, None)
    return Shard(error=UsageError("the job has ended"))


def _server_for(job: Job) -> Server | None:
    """Return a job's server, or None if the job has ended, so that a late shard loads no model."""
    with _jobs_lock:
        if job.token not in _servers and job.token not in _ended:
            _servers[job.token] = Server(job)
        return _servers.get(job.token)


def end_job(token: str) -> None:
    with _jobs_lock:
        _ended.append(token)
        if server := _servers.pop(token, None):
            server.close()
