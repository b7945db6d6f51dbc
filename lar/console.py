"""Results to stdout; notes, warnings, logs and progress to stderr."""

import errno
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TextIO

from lar.errors import UsageError
from lar.text import printable

BAR_DELAY_S = 1.0
SILENCE_S = 3.0
"""On a terminal, a step that counts nothing shows its time after this long."""
FIRST_LOG_S, LOG_INTERVAL_S = 10.0, 30.0
MAX_BAR_COLUMNS = 80


@dataclass
class _Work:
    """Something that takes at most `total` steps, or as many as fit into `seconds`."""

    label: str
    total: int = 0
    seconds: float = math.inf
    done: int = 0
    started: float = field(default_factory=time.monotonic)


class Console:
    """The terminal. Each argument of a method is one line.

    Control characters, and those that the stream's encoding lacks, are spelt out.
    """

    def __init__(self, *, verbose: bool = False, quiet: bool = False) -> None:
        self.verbose = verbose
        self.quiet = quiet
        self._bar = ""
        self._has_results = False
        self._failure: UsageError | None = None
        self._works: list[_Work] = []
        """The work in progress, the innermost last."""
        self._lock = threading.RLock()
        self._active_at, self._log_gap = time.monotonic(), FIRST_LOG_S
        """When the user last saw a sign of life, and how long a log may be silent after that."""
        self._is_waiting = False

    def show(self, *lines: str) -> None:
        """Print a block of results, set off from the block before it."""
        if not self.quiet:
            self._write(sys.stdout, ["", *lines] if self._has_results else lines)
            self._has_results = True

    def log(self, *lines: str) -> None:
        if not self.quiet:
            self._write(sys.stderr, lines)

    def debug(self, line: str) -> None:
        if self.verbose:
            self._write(sys.stderr, [f"debug: {line}"])

    def error(self, message: str, *details: str) -> None:
        self._write(sys.stderr, [f"lar: {message}", *(f"  {line}" for line in details)])

    def check_written(self) -> None:
        """Raise if anything printed was lost, as on a full disk. Until then the work goes on."""
        self._print(sys.stdout, "")  # A plugin may have printed on its own.
        if self._failure:
            raise self._failure

    @contextmanager
    def progress(self, label: str, total: int, seconds: float = math.inf) -> Iterator[Callable[[], None]]:
        """Yield a function to call after each of `total` steps, or of as many as fit into `seconds`.

        Work that lasts gets a bar with the time left on a terminal, and a rare plain line elsewhere.
        """
        work, on_terminal = _Work(label, total, seconds), sys.stderr.isatty()
        due = work.started + (BAR_DELAY_S if on_terminal else math.inf)

        def advance() -> None:
            nonlocal due
            work.done += 1
            if on_terminal and (now := time.monotonic()) >= due and work.done != total:
                due = now + 0.1
                self._draw(work)

        self._works.append(work)
        try:
            yield advance
        finally:
            with self._lock:
                self._works = [other for other in self._works if other is not work]
                self._erase_bar()

    @contextmanager
    def _showing_life(self, activity: Callable[[], str]) -> Iterator[None]:
        """Break any long silence in the block, with the progress or else with the words of `activity`."""
        ended, started = threading.Event(), time.monotonic()

        def watch() -> None:
            while not ended.wait(min(1, SILENCE_S)):
                with self._lock:
                    gap = self._log_gap if not sys.stderr.isatty() else 0.9 if self._bar else SILENCE_S
                    if time.monotonic() - self._active_at >= gap and not self._is_waiting:
                        self._draw(self._works[-1] if self._works else _Work(activity(), started=started))

        watcher = threading.Thread(target=watch, name="lar-progress", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
            self._erase_bar()

    @contextmanager
    def waiting_for_user(self) -> Iterator[None]:
        """Show no progress in the block, as it would write over a prompt."""
        self._is_waiting = True
        try:
            yield
        finally:
            self._is_waiting, self._active_at = False, time.monotonic()

    def _draw(self, work: _Work) -> None:
        if self.quiet:
            return
        from tqdm import tqdm

        done, elapsed = work.done, max(time.monotonic() - work.started, 1e-9)
        total = max(done, int(min(work.total, done * work.seconds / elapsed))) if done else work.total
        # The total may have been a guess, and is of no use once it is passed.
        is_counted = 0 < done < total
        counts = "{n}/{total}, {elapsed} elapsed, {remaining} left" if is_counted else "{elapsed} elapsed"
        label = printable(work.label)
        if not sys.stderr.isatty():
            self.log(tqdm.format_meter(done, total, elapsed, prefix=label, bar_format="{desc}: " + counts))
            self._log_gap = LOG_INTERVAL_S
            return
        width = MAX_BAR_COLUMNS
        with suppress(OSError):  # On Windows, NUL passes for a terminal, but has no size.
            width = min(os.get_terminal_size(sys.stderr.fileno()).columns or width, width)
        form = ("{l_bar}{bar}| " if is_counted else "{desc}: ") + counts
        with self._lock:
            bar = tqdm.format_meter(done, total, elapsed, width - 1, label, bar_format=form)
            self._bar, self._active_at = bar.ljust(len(self._bar)), time.monotonic()
            self._print(sys.stderr, f"\r{self._bar}")

    def _erase_bar(self) -> None:
        if self._bar:
            self._print(sys.stderr, f"\r{' ' * len(self._bar)}\r")
            self._bar = ""

    def _write(self, stream: TextIO, lines: Iterable[str]) -> None:
        encoding = getattr(stream, "encoding", None) or "utf-8"
        block = "\n".join(map(printable, lines)).encode(encoding, "backslashreplace").decode(encoding)
        with self._lock:
            self._erase_bar()
            self._print(stream, f"{block}\n")
            self._active_at = time.monotonic()

    def _print(self, stream: TextIO, content: str) -> None:
        try:
            print(*filter(None, [content]), end="", file=stream, flush=True)
        except OSError as error:
            # `lar ... | head` has seen enough, but still wants its files and its exit code.
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows has the latter for a closed pipe.
                name = "stderr" if stream is sys.stderr else "stdout"
                self._failure = self._failure or UsageError(f"cannot write to {name}: {error.strerror}")
            with open(os.devnull, "wb") as sink:
                os.dup2(sink.fileno(), stream.fileno())
