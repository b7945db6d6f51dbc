"""Telling the user of a crash in native code, which no Python code in the process outlives."""

import faulthandler
import os
from contextlib import suppress
from typing import Self

# It reads the stages, and after them whatever faulthandler writes. A shell starts in a millisecond, where
# another Python would take 5% of a plain run.
_WATCHER = r"""
trap '' INT TERM HUP
stage=start
while IFS= read -r line && [ "$line" != end ]; do
    case $line in
    "stage "*) stage=${line#stage } ;;
    verbose) verbose=1 ;;
    "Fatal Python error: "*)
        echo "lar: native code crashed in the stage $stage: ${line#*: }"
        echo "  That is the engine, a custom operator or a plugin. --verbose shows the last calls." ;;
    *) [ -z "$verbose" ] || printf '%s\n' "$line" ;;
    esac
done >&2
"""


class CrashWatcher:
    """A context in which a second process watches this one. Without a shell, Python's message has to do."""

    def __enter__(self) -> Self:
        reader, self._writer = os.pipe()
        self._process = None
        with suppress(AttributeError, OSError):
            actions = [(os.POSIX_SPAWN_DUP2, reader, 0)]
            self._process = os.posix_spawn(
                "/bin/sh", ["lar-watcher", "-c", _WATCHER], {}, file_actions=actions
            )
        os.close(reader)
        faulthandler.enable(self._writer if self._process else 2)
        return self

    def __exit__(self, *_: object) -> None:
        faulthandler.disable()
        self._send("end")
        os.close(self._writer)
        if self._process:
            with suppress(ChildProcessError):
                os.waitpid(self._process, 0)

    def enter_stage(self, name: str, is_verbose: bool) -> None:
        self._send(f"stage {name}\nverbose" if is_verbose else f"stage {name}")

    def _send(self, lines: str) -> None:
        if self._process:
            with suppress(OSError):
                os.write(self._writer, f"{lines}\n".encode())
