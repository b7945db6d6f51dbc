"""Making Ctrl-C reach a model that is running."""

import itertools
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lar.engine import Engine


@contextmanager
def cancel_on_interrupt(engine: Engine, stop: Callable[[], None] | None = None) -> Iterator[None]:
    """Cancel the engine's work on SIGINT. With `stop`, the first SIGINT or SIGTERM only calls that.

    Python raises KeyboardInterrupt only when native code returns, which an endless Loop never does.
    The wake-up descriptor is written at once, though, so another thread can act on it.
    """
    usual = {signal.SIGINT: signal.default_int_handler} | ({signal.SIGTERM: signal.SIG_DFL} if stop else {})
    # Any other handler is somebody else's business. A job in the background ignores SIGINT.
    signals = [number for number, handler in usual.items() if signal.getsignal(number) is handler]
    if not signals or threading.current_thread() is not threading.main_thread():
        yield
        return
    handled = itertools.count()

    def watch() -> None:
        seen = 0
        while numbers := reader.recv(64):
            seen += sum(map(numbers.count, signals))
            if seen > bool(stop):
                engine.cancel()

    def handle(*_: object) -> None:
        if not stop or next(handled):
            raise KeyboardInterrupt
        stop()

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    watcher = threading.Thread(target=watch, name="lar-interrupt", daemon=True)
    watcher.start()
    previous = signal.set_wakeup_fd(writer.fileno())
    handlers = {number: signal.signal(number, handle) for number in signals if stop}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(previous)
        writer.close()
        watcher.join()
        reader.close()
        engine.resume()
