"""The workers as the driver reaches them. Every call to Dask is here, as any of them may find it gone."""

import os
import threading
from asyncio import CancelledError
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from distributed import Client, Future, KilledWorker
from distributed.protocol import pickle

from lar import EngineError, Fault, UsageError
from lar_plugins.execution.cluster.worker import Job, Shard, end_job, run_shard

POLL_S = 0.2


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
