"""Results to stdout; notes, warnings, logs and progress to stderr."""

import errno
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from lar.errors import UsageError
from lar.text import printable

BAR_DELAY_S = 1.0
LOG_INTERVAL_S = 30.0
MAX_BAR_COLUMNS = 80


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
        on_terminal = sys.stderr.isatty()
        started = time.monotonic()
        due = started + (BAR_DELAY_S if on_terminal else LOG_INTERVAL_S)
        done = 0

        def advance() -> None:
            nonlocal done, due
            done += 1
            if (now := time.monotonic()) >= due and done < total and not self.quiet:
                due = now + (0.1 if on_terminal else LOG_INTERVAL_S)
                expected = max(done, int(min(total, done * seconds / (now - started))))
                self._draw(label, done, expected, now - started, on_terminal)

        try:
            yield advance
        finally:
            self._erase_bar()

    def _draw(self, label: str, done: int, total: int, elapsed: float, on_terminal: bool) -> None:
        from tqdm import tqdm

        counts = "{n}/{total}, {elapsed} elapsed, {remaining} left"
        if not on_terminal:
            self.log(tqdm.format_meter(done, total, elapsed, prefix=label, bar_format="{desc}: " + counts))
            return
        width = MAX_BAR_COLUMNS
        with suppress(OSError):  # On Windows, NUL passes for a terminal, but has no size.
            width = min(os.get_terminal_size(sys.stderr.fileno()).columns or width, width)
        self._bar = tqdm.format_meter(
            done, total, elapsed, width - 1, label, bar_format="{l_bar}{bar}| " + counts
        )
        self._print(sys.stderr, f"\r{self._bar}")

    def _erase_bar(self) -> None:
        if self._bar:
            self._print(sys.stderr, f"\r{' ' * len(self._bar)}\r")
            self._bar = ""

    def _write(self, stream: TextIO, lines: Iterable[str]) -> None:
        self._erase_bar()
        encoding = getattr(stream, "encoding", None) or "utf-8"
        block = "\n".join(map(printable, lines)).encode(encoding, "backslashreplace").decode(encoding)
        self._print(stream, f"{block}\n")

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
