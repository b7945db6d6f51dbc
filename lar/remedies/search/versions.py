"""Versions of a model, each made by a series of remedies."""

import hashlib
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from lar.context.run import Run
from lar.errors import LarError, NoRoomError
from lar.remedies.remedy import Change, GraphRemedy, Remedy
from lar.remedies.search.declarations import broken_promise, is_less_portable, restore_description
from lar.remedies.working_copy import WorkingCopy

MAX_ROUNDS = 4
"""Two remedies may undo each other without end."""
SLOW_SECONDS = 0.3

# Without a handler, Python would print their remarks for the user.
for _library in ("onnxscript", "onnx_ir"):
    logging.getLogger(_library).addHandler(logging.NullHandler())

Plan: TypeAlias = Mapping[Remedy, frozenset[str]]
"""The remedies to apply, in order, each with the names of the nodes that it is to leave alone."""


@dataclass(eq=False)
class Version:
    """A working copy of each of the model's files, with the step that has led to them."""

    files: Sequence[WorkingCopy]
    before: "Version | None" = None
    remedy: Remedy | None = None
    changes: Sequence[Change] = ()
    successors: dict[tuple[Remedy, frozenset[str]], "Version"] = field(default_factory=dict)
    """What each remedy has made of it. Most plans begin alike, and share that work."""

    @cached_property
    def digest(self) -> bytes:
        return b"".join(hashlib.sha256(file.proto.SerializeToString()).digest() for file in self.files)

    @property
    def steps(self) -> list["Version"]:
        """The version after each step, this one last."""
        steps, version = [], self
        while version.before:
            steps.append(version)
            version = version.before
        return steps[::-1]

    @property
    def remedies(self) -> list[Remedy]:
        """The remedies that have had a part in it."""
        return list(dict.fromkeys(step.remedy for step in self.steps if step.remedy))

    def changes_of(self, remedy: Remedy) -> Iterator[Change]:
        return (change for step in self.steps if step.remedy is remedy for change in step.changes)


class Treatment:
    """Applies plans to the original, and bars each remedy that misbehaves."""

    def __init__(self, run: Run, original: Version, advance: Callable[[], None]) -> None:
        self._run, self.original, self._advance = run, original, advance
        self.barred: dict[Remedy, str] = {}
        """The remedies that are at fault, each with the words for that."""
        self._slow: set[Remedy] = set()

    def apply(self, plan: Plan, has_time: Callable[[], bool] = lambda: True) -> Version:
        """Apply the remedies until none matches, as one may bring out the pattern of another."""
        version, seen = self.original, set[bytes]()
        while version.digest not in seen and len(seen) < MAX_ROUNDS:
            done: Collection[Remedy] = set(self._slow) if seen else ()
            seen.add(version.digest)
            for remedy, spared in plan.items():
                is_known = (remedy, spared) in version.successors
                if remedy not in self.barred and remedy not in done and (is_known or has_time()):
                    version = self._after(version, remedy, spared)
        return self.apply(plan, has_time) if self.barred.keys() & version.remedies else version

    def bar(self, remedy: Remedy, fault: str) -> None:
        self.barred[remedy] = fault
        self._run.note(f"the remedy {remedy.name} is left out, as {fault}")

    def _after(self, version: Version, remedy: Remedy, spared: frozenset[str]) -> Version:
        if (remedy, spared) not in version.successors:
            self._advance()
            start = self._run.pace.clock.now()
            version.successors[remedy, spared] = after = self._try(version, remedy, spared)
            seconds = self._run.pace.clock.now() - start
            if seconds > SLOW_SECONDS and not isinstance(remedy, GraphRemedy):
                self._slow.add(remedy)  # A library's optimiser goes on to a fixed point of its own.
            if after is not version or seconds > SLOW_SECONDS:
                places = 0 if after is version else len(after.changes)
                self._run.console.debug(f"{remedy.name} changed {places} places in {seconds:.2f} s")
        return version.successors[remedy, spared]

    def _try(self, version: Version, remedy: Remedy, spared: frozenset[str]) -> Version:
        """Return what a remedy makes of a version, which is that version itself if it is of no use there."""
        files, changes = [], list[Change]()
        for file in version.files:
            changed = file.copy()
            changed.spared = spared
            try:
                found = list(remedy.apply(changed))
            except Exception as error:
                if isinstance(error, NoRoomError) or self._run.engine.is_cancelled:
                    raise
                reason = error.message if isinstance(error, LarError) else f"{type(error).__name__}: {error}"
                first_line, _, _ = reason.partition("\n")
                self.bar(remedy, f"it failed with {first_line}")
                return version
            if not found or (file.is_portable and is_less_portable(file.proto, changed.proto)):
                files.append(file)
                continue
            if promise := broken_promise(file, changed.proto):
                self.bar(remedy, promise)
                return version
            restore_description(file.proto, changed.proto)
            files.append(changed)
            changes += found
        return Version(files, version, remedy, changes) if changes else version
