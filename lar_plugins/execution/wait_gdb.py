"""--wait_gdb: pause before loading, so that a debugger can attach."""

import ctypes
import os
import sys

from lar import Flags, Option, Run
from lar.flags import Trait

PR_SET_PTRACER = 0x59616D61
ANY_PROCESS, ANCESTORS_ONLY = -1, 0


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "wait_gdb", "Before loading, print the process id and wait for Enter.", traits=Trait.DRIVER
    )


def lar_create_option(flags: Flags) -> Option | None:
    return WaitForDebugger() if flags["wait_gdb"] else None


class WaitForDebugger(Option):
    def lar_before_load(self, run: Run) -> None:
        allow_ptrace(ANY_PROCESS)
        run.cleanup.callback(allow_ptrace, ANCESTORS_ONLY)
        with run.console.waiting_for_user():
            print(f"wait for gdb attach (pid={os.getpid()}): ", end="", flush=True)
            answer = sys.stdin.readline() if sys.stdin else ""
        if not (answer and sys.stdin.isatty() and sys.stdout.isatty()):
            print(flush=True)  # No echo of Enter has ended the line.


def allow_ptrace(tracer: int) -> None:
    """Let a debugger attach to this process.

    Under Yama, only a process's ancestors may attach. Without Yama this fails, and is not needed.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, *map(ctypes.c_ulong, (tracer, 0, 0, 0)))
