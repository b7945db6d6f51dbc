"""Starting or joining a cluster, and reaching its workers. Every call to Dask is here, as any may fail."""

import logging
import os
import signal
import threading
from asyncio import CancelledError
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import dask
from distributed import Client, Future, KilledWorker, LocalCluster
from distributed.protocol import pickle

from lar import EngineError, Fault, UsageError
from lar.files import temporary_folder
from lar_plugins.execution.cluster.worker import Job, Shard, end_job, run_shard

CONNECT_S = 10
MAX_DEATHS = 10
"""The most workers that may die while they hold one shard. More deaths mean that the shard kills them."""
LOCAL_SETTINGS = {
    "distributed.scheduler.allowed-failures": MAX_DEATHS,
    # Dask watching itself would take a tenth of a core from the model.
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.tick.interval": "1s",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
}
POLL_S = 0.2


class _Client(Client):
    """A client that closes itself if it cannot connect.

    Left to the garbage collector, it would keep its thread, and could lock up the start of the next client.
    """

    def start(self, **options: Any) -> None:
        try:
            super().start(**options)  # type: ignore[no-untyped-call]
        except Exception:
            _close(self)
            raise


@contextmanager
def connect(workers: int | None, address: str | None, *, verbose: bool) -> Iterator[Client]:
    with ExitStack() as stack:
        # They log pages about a worker that died, which costs only time, or about what lar says in a line.
        for logger in map(logging.getLogger, () if verbose else ("distributed", "distributed.client")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        target = address or stack.enter_context(_local(workers or 1, verbose))
        try:
            client = _Client(  # type: ignore[no-untyped-call]
                target, timeout=CONNECT_S, set_as_default=False, direct_to_workers=bool(workers)
            )
        except (OSError, ValueError) as error:
            raise UsageError(
                f"cannot reach a Dask scheduler at {address}", str(error).partition("\n")[0]
            ) from error
        stack.callback(_close, client)
        if workers:
            client.run(_ignore_interrupts)
        yield client


@contextmanager
def _local(workers: int, verbose: bool) -> Iterator[LocalCluster]:
    """Start a cluster on this machine.

    Without these addresses, Dask would look up a route to the outside and listen on all interfaces.
    """
    with (
        temporary_folder() as scratch,
        dask.config.set(LOCAL_SETTINGS | {"temporary-directory": scratch}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            memory_limit=0,
            silence_logs=logging.WARNING if verbose else logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


def _close(client: Client) -> None:
    with suppress(Exception):  # The results are in, or else the error to tell is on its way.
        client.close()


def _ignore_interrupts() -> None:
    """Ignore Ctrl-C, which reaches all of the terminal's processes. The driver ends the workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class Workers:
    def __init__(self, client: Client, job: Job) -> None:
        self._client, self._job = client, job
        try:
            pickle.dumps(job)
        except Exception as error:
            advice = "Give the plugin as a file or a module, with --plugin."
            raise UsageError(f"a plugin or a flag cannot be sent to the workers: {error}", advice) from error

    def names(self) -> list[str]:
        with _connected():
            return list(self._client.nthreads())

    def submit(self, span: range, **options: Any) -> Future[Shard]:
        # Bound beforehand, or Dask would search the flags for keys of its own.
        task = partial(run_shard, self._job, span)
        with _connected():
            return self._client.submit(task, key=f"lar-{os.urandom(8).hex()}", **options)

    def result(self, future: Future[Shard], is_stopped: Callable[[], bool]) -> Shard | None:
        """Wait for the shard. Return None if the run is stopped meanwhile."""
        # Dask's own timeout would cut off the transfer of a result, and races with its arrival.
        is_done = threading.Event()
        with _connected():
            future.add_done_callback(lambda _: is_done.set())
            while not is_done.wait(POLL_S):
                if is_stopped():
                    return None
                if self._client.status != "running":
                    raise ConnectionError(f"the client is {self._client.status}")
            if future.status != "error":
                return future.result()
            error = future.exception()
        if isinstance(error, KilledWorker):
            advice = "Run without a cluster to see why."
            raise EngineError("workers keep dying on the same items", advice) from error
        raise Fault(f"a fault on a worker: {type(error).__name__}: {error}") from error

    def end_job(self) -> None:
        """Have the workers free the model. One that cannot be told does so by itself after a while."""
        if self._client.status == "running":
            with suppress(UsageError), _connected():
                self._client.run(end_job, self._job.token, on_error="ignore")


@contextmanager
def _connected() -> Iterator[None]:
    """Turn any error into that of a lost connection, as Dask then raises even an AttributeError."""
    try:
        yield
    except (Exception, CancelledError) as error:
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise UsageError("the connection to the cluster was lost", reason) from error
