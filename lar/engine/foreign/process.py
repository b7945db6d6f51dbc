"""One process of another interpreter, which answers one request at a time."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, cast

from lar.engine.foreign import channel, start
from lar.engine.foreign.guard import kill_group
from lar.errors import EngineCrash, UsageError
from lar.files import temporary_folder

START_S = 120
"""How long an interpreter may take to import its engine."""
EXIT_S = 5
MAX_NOISE_LINES, MAX_LINE_BYTES = 10_000, 4096
"""What a start-up script may print before the greeting."""
LOG_LINES = 3


class RequestFailed(Exception):
    """The other process has raised an error, whose words these are."""


class EngineProcess:
    def __init__(
        self, interpreter: Path, search_path: Sequence[str], watch: Callable[[int], None], *, verbose: bool
    ) -> None:
        """Start it. Without a `search_path` it keeps its own. `watch` is told its id, and 0 at its end."""
        self._interpreter, self._watch = interpreter, watch
        self._lock = threading.Lock()
        self.released: list[int] = []
        """The sessions to free with the next request. The garbage collector adds to it, at any time."""
        self.crash: EngineCrash | None = None
        """The error of every request, once it has ended."""
        self.facts: dict[str, Any] = {}
        """Its versions, and what its engine offers."""
        greeting = os.urandom(16).hex()
        with ExitStack() as cleanup:
            folder = cleanup.enter_context(temporary_folder())
            self._log = cleanup.enter_context(tempfile.TemporaryFile(dir=folder))
            try:
                self._child = subprocess.Popen(
                    [interpreter, "-B", start.__file__, greeting, json.dumps(list(search_path))],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=None if verbose else self._log,
                    env=_environment(interpreter, folder),
                    process_group=0,  # Ctrl-C is lar's to deal with. A new session would lose its priority.
                )
            except OSError as error:
                raise UsageError(f"cannot start {interpreter}: {error.strerror}") from error
            cleanup.callback(self._reap)
            watch(self._child.pid)
            self._requests, self._replies = cast(
                "tuple[IO[bytes], ...]", (self._child.stdin, self._child.stdout)
            )
            self.facts = self._greet(greeting)
            self._cleanup = cleanup.pop_all()

    def request(self, name: str, *arguments: Any) -> Any:
        """Call a method of the worker's, and return its result."""
        with self._lock:
            if self.crash:
                raise EngineCrash(self.crash.message, *self.crash.details)
            released = [self.released.pop() for _ in range(len(self.released))]
            try:
                channel.send(self._requests, [released, name, arguments])
                error, result = channel.receive(self._replies)
            except (EOFError, OSError) as failure:
                how = self._how_it_ended()
                self.crash = EngineCrash(
                    f"onnxruntime {self.facts['onnxruntime']} {how}", *self._last_words()
                )
                self.close()
                raise EngineCrash(self.crash.message, *self.crash.details) from failure
            except BaseException:  # The exchange has broken off, and it may be in an endless run.
                self.close()
                raise
        if error is not None:
            raise RequestFailed(error)
        return result

    def interrupt(self) -> None:
        """Make a request that is under way fail. Safe from any thread."""
        if self._lock.locked() and self._child.returncode is None:
            kill_group(self._child.pid)

    def close(self) -> None:
        self.crash = self.crash or EngineCrash(f"the process of {self._interpreter} has been ended")
        self._cleanup.close()

    def _greet(self, greeting: str) -> dict[str, Any]:
        """Wait until the worker is there, and return what it says of itself."""
        impatience = threading.Timer(START_S, kill_group, [self._child.pid])
        impatience.start()
        try:
            for _ in range(MAX_NOISE_LINES):
                if not (line := self._replies.readline(MAX_LINE_BYTES)):
                    break
                if line.strip() == greeting.encode():
                    return dict(channel.receive(self._replies))
        except EOFError:
            pass
        finally:
            impatience.cancel()
        how = self._how_it_ended()
        if self._child.returncode == start.TOO_OLD:
            raise UsageError(
                f"{self._interpreter} is older than Python 3.9, which lar needs there", *self._last_words(1)
            )
        if self._child.returncode == start.NO_ENGINE:
            needs = f"It needs onnxruntime and numpy: {self._interpreter} -m pip install onnxruntime"
            raise UsageError(f"{self._interpreter} cannot import onnxruntime", *self._last_words(1), needs)
        raise UsageError(
            f"{self._interpreter} {how} before it had imported onnxruntime",
            *self._last_words(),
            "Is it a Python interpreter, of 3.9 or later, and can it import onnxruntime?",
        )

    def _how_it_ended(self) -> str:
        try:
            status = self._child.wait(EXIT_S)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        if status >= 0:
            return f"ended with the exit status {status}"
        with suppress(ValueError):
            name = signal.Signals(-status).name
            return "was killed, perhaps for want of memory" if name == "SIGKILL" else f"crashed with {name}"
        return f"crashed with the signal {-status}"

    def _last_words(self, count: int = LOG_LINES) -> list[str]:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - MAX_LINE_BYTES))
        lines = self._log.read().decode(errors="replace").splitlines()
        return [line.strip() for line in lines if line.strip()][-count:]

    def _reap(self) -> None:
        kill_group(self._child.pid)
        self._child.wait()
        self._watch(0)
        for stream in filter(None, (self._child.stdin, self._child.stdout)):
            with suppress(OSError):  # What is still to be written has no reader.
                stream.close()


def _environment(interpreter: Path, scratch: str) -> dict[str, str]:
    """Return lar's environment variables, without those that would lead Python to lar's packages."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHON", "__PYVENV")) or name == "PYTHONNOUSERSITE"
    }
    variables.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if sys.platform == "win32":  # conda keeps its libraries there, and only its activation names the folder.
        variables["PATH"] = os.pathsep.join([str(interpreter.parent / "Library/bin"), os.environ["PATH"]])
    return variables | {"PYTHONDONTWRITEBYTECODE": "1", "TMPDIR": scratch, "TEMP": scratch, "TMP": scratch}
