"""The ways in which a run ends, and the errors that lead to them."""

import errno
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class ExitCode(IntEnum):
    """How the command ends."""

    OK = 0
    CHECK_FAILED = 1
    BAD_INPUT = 2
    FAULT = 3
    INTERRUPTED = 130


class LarError(Exception):
    """An error for the user: one line that names the cause, then lines of detail and advice."""

    exit_code = ExitCode.BAD_INPUT

    def __init__(self, message: str, *details: str) -> None:
        super().__init__(message)
        self.message = message
        self.details = list(details)

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            type(self),
            (self.message,),
            {k: v for k, v in vars(self).items() if k not in ("_model", "_call")},
        )

    def __str__(self) -> str:
        return "\n  ".join([self.message, *self.details])


class UsageError(LarError):
    """A flag, or a file that a flag names, is wrong."""


class NotApplicable(UsageError):
    """A check does not apply to the model. The message is the reason, as a short fact."""


class ModelError(LarError):
    """The model cannot be read."""


class EngineError(LarError):
    """The engine refused to load or to run the model."""

    nodes: Sequence[str] = ()
    """The node that failed while running, after the If, Loop or Scan nodes that it is in."""
    _lines: Sequence[str] = ()
    """The details that are the engine's own words."""
    _model: Any = None
    """The model that failed. With `_inputs`, it lets a run that ends in this error work out the cause."""
    _inputs: Any = None
    _call: Any = None
    """The call of a stepped model in which it arose."""


class NoRoomError(EngineError):
    """The engine could not write a file whole."""


class EngineCrash(EngineError):
    """The process of another environment's engine has ended before it could answer."""


class DeviceError(LarError):
    """The device is missing, or fails to load."""


class Fault(LarError):
    """A bug in lar or in a plugin."""

    exit_code = ExitCode.FAULT


def explain(error: BaseException, culprit: str) -> LarError:
    """Turn any exception into the error that the user sees."""
    if isinstance(error, LarError):
        return error
    if isinstance(error, MemoryError):
        return LarError(f"{culprit} ran out of memory", "Try smaller inputs.")
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return UsageError(f"cannot write {error.filename or 'the output'}: {error.strerror}")
    if isinstance(error, FileNotFoundError) and "No usable temporary directory" in str(error):
        return UsageError("cannot write in any temporary folder", "Is the disk full? TMPDIR names another.")
    return Fault(
        f"a fault in {culprit}: {type(error).__name__}: {error}", "Run with --verbose for the traceback."
    )
