"""Starting or joining a Dask cluster."""

import logging
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
from distributed import Client, LocalCluster

from lar import UsageError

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
        tempfile.TemporaryDirectory(prefix="lar-") as scratch,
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
