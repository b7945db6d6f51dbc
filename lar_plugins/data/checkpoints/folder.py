"""An --output_folder: who may write to it, and writing to it beside the run."""

import shutil
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import filelock

from lar import OutputStore, UsageError, text
from lar.files import check_replaceable, writing
from lar.tensors import Value, value_bytes
from lar_plugins.data.checkpoints.checkpoint import Draft, numbered, remove

FILE_BYTES = 2**24
FILE_ITERATIONS = 4096
MAX_WAITING = 2
"""Writes that the run may be ahead by."""


class ResultFolder:
    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        """Make the folder, and lock it until the run or the process ends."""
        self.path, self.store = path, OutputStore(path)
        with writing(path):
            self.store.path.mkdir(parents=True, exist_ok=True)
            try:
                cleanup.enter_context(filelock.FileLock(path / ".lar.lock", blocking=False))
            except filelock.Timeout as error:
                raise UsageError(f"another lar is writing to {path}") from error
        self._writer = cleanup.enter_context(ThreadPoolExecutor(1, "lar-outputs"))
        self._jobs: deque[Future[None]] = deque()
        self._held: list[Mapping[str, Value]] = []
        self._held_from = self._held_bytes = 0
        self.has_failed = False

    @property
    def has_results(self) -> bool:
        return bool(numbered(self.path) or self.store.files())

    def rewind(self, iteration: int) -> None:
        """Remove all from this iteration on, last first, so that a kill in between leaves a shorter run."""
        for number, path in reversed(numbered(self.path).items()):
            if number >= iteration:
                remove(path)
        with writing(self.path):
            for path, span in reversed(self.store.files().items()):
                if span.start >= iteration:
                    check_replaceable(path)
                    path.unlink()
            for path in [*self.path.glob(".lar-*.partial"), *self.store.path.glob(".lar-*.partial")]:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        self._held_from = iteration

    def add_outputs(self, outputs: Mapping[str, Value]) -> None:
        self._held.append(outputs)
        self._held_bytes += sum(map(value_bytes, outputs.values()))
        if self._held_bytes >= FILE_BYTES or len(self._held) >= FILE_ITERATIONS:
            self._flush()

    def add_checkpoint(self, draft: Draft, parameters: Mapping[str, Value], keep: int | None) -> None:
        """Queue a checkpoint, to be written after the outputs up to its iteration."""

        def write() -> None:
            draft.write(self.path, parameters)
            for path in list(numbered(self.path).values())[:-keep] if keep else ():
                remove(path)

        self._flush()
        self._submit(write)

    def wait(self, most: int = 0) -> None:
        while self._jobs and (len(self._jobs) > most or self._jobs[0].done()):
            try:
                self._jobs.popleft().result()
            except UsageError as error:
                newest = list(numbered(self.path))[-1:]
                good = f"The checkpoint of iteration {newest[0]} is good. " if newest else ""
                error.details.append(f"{good}Fix that, and go on with {text.flag('ckpt', self.path)}")
                raise

    def _flush(self) -> None:
        if held := self._held:
            first, self._held, self._held_bytes = self._held_from, [], 0
            self._held_from += len(held)
            self._submit(partial(self.store.write, first, held))

    def _submit(self, job: Callable[[], None]) -> None:
        def unless_failed() -> None:
            """Do the job unless one has failed, as no checkpoint may follow outputs that were not written."""
            if not self.has_failed:
                try:
                    job()
                except BaseException:
                    self.has_failed = True
                    raise

        self._jobs.append(self._writer.submit(unless_failed))
        self.wait(MAX_WAITING)
