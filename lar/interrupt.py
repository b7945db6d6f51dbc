"""Making Ctrl-C reach a model that is running."""

import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lar.engine import Engine


@contextmanager
def cancel_on_interrupt(engine: Engine) -> Iterator[None]:
    """Cancel the engine's work on SIGINT.

    Python raises KeyboardInterrupt only when native code returns, which an endless Loop never does.
    The wake-up descriptor is written at once, though, so another thread can act on it.
    """
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield  # The signal is somebody else's business.
        return

    def watch() -> None:
        while numbers := reader.recv(64):
            if signal.SIGINT in numbers:
                engine.cancel()

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    watcher = threading.Thread(target=watch, name="lar-interrupt", daemon=True)
    watcher.start()
    previous = signal.set_wakeup_fd(writer.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        writer.close()
        watcher.join()
        reader.close()
        engine.resume()
