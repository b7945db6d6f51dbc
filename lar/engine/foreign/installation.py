"""Another environment's onnxruntime, for as long as a run uses it."""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from lar.engine.foreign import guard
from lar.engine.foreign.process import EngineProcess
from lar.errors import UsageError
from lar.files import temporary_prefix

INTERPRETERS = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python", "python3")
"""Where venv, uv and conda keep the interpreter, on any system, and where their folder of programs does."""


def find_interpreter(place: Path) -> Path:
    """Return the interpreter of an environment's folder, or the given one.

    A venv's interpreter is a link, and finds the venv's packages only under the link's own name.
    """
    if place.is_dir():
        for name in INTERPRETERS:
            if os.path.lexists(place / name) and not (place / name).is_dir():
                return find_interpreter(place / name)
        raise UsageError(
            f"{place} is no Python environment, as it has neither bin/python nor python.exe",
            "Name the folder of a venv or of a conda environment, or its interpreter.",
        )
    if place.is_symlink() and not place.exists():
        raise UsageError(f"{place} is a link to {place.readlink()}, which is gone")
    if not place.exists():
        raise UsageError(f"no such folder or interpreter: {place}")
    return place.absolute()


class Installation:
    """An onnxruntime, and the process that runs it. A process that has crashed is replaced by a new one."""

    def __init__(self, interpreter: Path, search_path: Sequence[str] = (), *, verbose: bool = False) -> None:
        """Start nothing yet. `close` must be called in the end."""
        self.interpreter, self._search_path, self._verbose = interpreter, search_path, verbose
        self.busy_ns = 0
        """The time that all its runs have taken, without the transfer of their values."""
        self._process: EngineProcess | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    @classmethod
    def of_lar(cls, *, verbose: bool = False) -> Self:
        """Return lar's own onnxruntime, to be run in a process of its own like any other."""
        return cls(Path(sys.executable), [entry for entry in sys.path if entry], verbose=verbose)

    @property
    def facts(self) -> dict[str, Any]:
        """Its versions, and what its engine offers."""
        return (self._process or self.process()).facts

    def process(self) -> EngineProcess:
        with self._lock:
            if self._process is None or self._process.crash:
                self._guard = self._guard or _start_guard()
                self._process = EngineProcess(
                    self.interpreter, self._search_path, self._tell_guard, verbose=self._verbose
                )
            return self._process

    def interrupt(self) -> None:
        if self._process:
            self._process.interrupt()

    def end_process(self) -> None:
        """End the process, with all its sessions. The next session gets a new one."""
        if self._process:
            self._process.close()

    def close(self) -> None:
        try:
            self.end_process()
        finally:
            if self._guard:
                with self._guard:
                    self._guard.kill()
                self._guard = None

    def _tell_guard(self, process: int) -> None:
        if self._guard and self._guard.stdin:
            with suppress(OSError):
                self._guard.stdin.write(b"%d\n" % process)


def _start_guard() -> "subprocess.Popen[bytes]":
    """Start the guard in a session of its own, so that it outlives a kill of lar's whole group."""
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-B", guard.__file__, temporary_prefix()],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
