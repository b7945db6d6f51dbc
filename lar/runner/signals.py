"""Making Ctrl-C, SIGTERM and SIGHUP end a run in good order, even while a model is running."""

import itertools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lar.engine import Engine

SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
ECHO_S = 0.25
"""`timeout`, and a terminal that closes, signal both the process and its group. That counts as one signal."""


class _Echoes:
    last = -math.inf

    def is_new(self, number: int) -> bool:
        if number != signal.SIGINT and time.monotonic() - self.last < ECHO_S:
            return False
        self.last = time.monotonic()
        return True


# Signals belong to the whole process. A handler and a watcher each see every one, but at different times.
_handled, _watched = _Echoes(), _Echoes()


def _interrupt(number: int, _: object) -> None:
    if _handled.is_new(number):
        raise KeyboardInterrupt


def _signals_with(*handlers: object) -> list[int]:
    """Return the signals that still have one of these handlers.

    Any other handler is somebody else's business: `nohup` ignores SIGHUP, and a background job SIGINT.
    """
    is_main = threading.current_thread() is threading.main_thread()
    return [number for number in SIGNALS if is_main and signal.getsignal(number) in handlers]


@contextmanager
def terminating_as_interrupt() -> Iterator[None]:
    """Raise KeyboardInterrupt on a signal that would otherwise kill the process."""
    if signals := _signals_with(signal.SIG_DFL):
        _handled.last = _watched.last = -math.inf
    for number in signals:
        signal.signal(number, _interrupt)
    try:
        yield
    finally:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def cancel_on_interrupt(engine: Engine, stop: Callable[[], None] | None = None) -> Iterator[None]:
    """Cancel the engine's work on a signal. With `stop`, the first signal only calls that.

    Python raises KeyboardInterrupt only when native code returns, which an endless Loop never does.
    The wake-up descriptor is written at once, though, so another thread can act on it.
    """
    if not (signals := _signals_with(signal.default_int_handler, _interrupt)):
        yield
        return
    handled = itertools.count()

    def watch() -> None:
        seen = 0
        while numbers := os.read(reader, 64):
            seen += sum(number in signals and _watched.is_new(number) for number in numbers)
            if seen > bool(stop):
                engine.cancel()

    def handle(number: int, _: object) -> None:
        if _handled.is_new(number):
            if not stop or next(handled):
                raise KeyboardInterrupt
            stop()

    reader, writer = os.pipe()
    if os.name == "posix":
        os.set_blocking(writer, False)
    watcher = threading.Thread(target=watch, name="lar-interrupt", daemon=True)
    watcher.start()
    previous = signal.set_wakeup_fd(writer)
    handlers = {number: signal.signal(number, handle) for number in signals if stop}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(previous)
        os.close(writer)
        watcher.join()
        os.close(reader)
        engine.resume()
