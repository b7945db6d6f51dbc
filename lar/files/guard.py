"""Keeping a run from replacing a file that it reads.

Python tells the guard of each file that any code opens during the run, a plugin's too. Only a file that
native code opens, or that may be opened late or never, has to be named to `protect`.
"""

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from lar.errors import UsageError

_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
_GUARDS: ContextVar[tuple["FileGuard", ...]] = ContextVar("guards", default=())
"""The guard of the current run, after those of the runs that it is nested in."""


class FileGuard:
    """The files that one run reads, and those that it will replace. Each is known by its `_identity`."""

    def __init__(self) -> None:
        self._read: set[int] = set()
        self._unlisted: list[Callable[[], Iterable[Path]]] = []
        self._outputs: dict[int, str] = {}
        """The flag of each output that exists already."""
        self._own: set[int] = set()
        """The files that this run has written."""
        self.clashes: dict[str, UsageError] = {}
        """The refusal of each flag that names a file which is read. Code in between may have caught it."""

    def watching(self) -> AbstractContextManager[None]:
        """Return a context in which the files that this thread opens count as the run's."""
        _listen()
        return _guarded_by(*_GUARDS.get(), self)

    def protect(self, path: Path) -> None:
        """Record that the run reads a file or a folder, and raise a UsageError if it is an output."""
        if (identity := _identity(path)) is not None:
            self._record_read(identity, path)

    def protect_if_needed(self, list_files: Callable[[], Iterable[Path]]) -> None:
        """Protect files that take time to list, as soon as there is any file to replace."""
        self._unlisted.append(list_files)
        if self._outputs:
            self._list_unlisted()

    def add_output(self, flag: str, path: Path) -> None:
        """Record that a flag will replace a file, and raise a UsageError if that is read."""
        if (identity := _identity(path)) is not None:
            self._outputs[identity] = flag
            self._list_unlisted()
            if identity in self._read:
                raise self._refusal(flag, path)

    def add_placeholder(self, flag: str, path: Path) -> None:
        """Record a file that lar has put in the place of a flag's output. Reading it is refused too."""
        if (identity := _identity(path)) is not None:
            self._outputs[identity] = flag
            self._own.add(identity)

    def is_read(self, path: Path) -> bool:
        return _identity(path) in self._read

    def is_foreign(self, path: Path) -> bool:
        """Whether there is a file at this path, with content that this run has not written."""
        return path.is_file() and path.stat().st_size > 0 and _identity(path) not in self._own

    def _record_read(self, identity: int, path: object) -> None:
        if identity in self._outputs:
            self._read.add(identity)
            raise self._refusal(self._outputs[identity], path)
        if identity not in self._own:
            self._read.add(identity)

    def _list_unlisted(self) -> None:
        while self._unlisted:
            for path in self._unlisted.pop()():
                self.protect(path)

    def _refusal(self, flag: str, path: object) -> UsageError:
        writer = f"--{flag}" if flag else "an output"
        error = UsageError(f"{writer} would overwrite {path}, which this run reads")
        return self.clashes.setdefault(flag, error)


def protect(path: Path) -> None:
    """Tell the current run, if there is one, that it reads this file."""
    for guard in _GUARDS.get():
        guard.protect(path)


def check_replaceable(path: Path) -> None:
    """Raise a UsageError if the current run has read this file."""
    if (identity := _identity(path)) is None:
        return
    for guard in _GUARDS.get():
        guard._list_unlisted()
        if identity in guard._read and identity not in guard._own:
            raise guard._refusal(guard._outputs.get(identity, ""), path)


def record_written(path: Path) -> None:
    """Tell the current run that it has made this file, so that it may read it back and write it again."""
    if (identity := _identity(path)) is not None:
        for guard in _GUARDS.get():
            guard._own.add(identity)


def is_output_of_run(path: Path) -> bool:
    """Whether a flag of the current run names this file or folder for its results."""
    identity = _identity(path)
    return any(identity in guard._outputs for guard in _GUARDS.get())


def is_read_by_run(path: Path) -> bool:
    return any(guard.is_read(path) for guard in _GUARDS.get())


def thread_initializer() -> Callable[[], object]:
    """Return a function after which another thread's files count as the current run's."""
    return partial(_GUARDS.set, _GUARDS.get())


def unwatched() -> AbstractContextManager[None]:
    """Return a context for looking at a file only to see what it is. That does not make it an input."""
    return _guarded_by()


@contextmanager
def _guarded_by(*guards: FileGuard) -> Iterator[None]:
    token = _GUARDS.set(guards)
    try:
        yield
    finally:
        _GUARDS.reset(token)


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)  # It stays for the life of the process, and does nothing outside a run.


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (guards := _GUARDS.get()):
        path, _, flags = arguments
        if isinstance(path, int) or flags & _WRITES or os.path.isdir(path):
            return
        if (name := os.fsdecode(path)).endswith(".pyc"):  # Python reads it in the place of its source.
            with suppress(ValueError):
                name = source_from_cache(name)
        if (identity := _identity(name)) is not None:
            for guard in guards:
                guard._record_read(identity, name)


def _identity(path: Path | str) -> int | None:
    """Return a number that all paths and links to a file share, and that changes when it is written to."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    version = () if stat.S_ISDIR(status.st_mode) else (status.st_mtime_ns, status.st_size)
    return hash((status.st_dev, status.st_ino, *version))
