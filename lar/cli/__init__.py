"""The command: arguments in, exit code out."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from lar.console import Console
from lar.errors import ExitCode, explain
from lar.runner.crashes import CrashWatcher


def command() -> int:
    """Do what `main` does, in a process that does nothing else."""
    # The imported modules live to the end. Searching them for garbage would take a tenth of a plain run.
    gc.disable()  # Until the first stage, by when the plugins are imported too.
    _import_runner()
    gc.freeze()
    with CrashWatcher() as watcher:
        return main(watcher=watcher)


def _import_runner() -> None:
    """Import numpy and the rest. numpy's BLAS is told to let its idle threads sleep after 2**20 cycles.

    Otherwise they spin for a tenth of a second from the import on, beside lar's start and its first runs.
    """
    name = "OPENBLAS_THREAD_TIMEOUT"
    is_set = name in os.environ
    os.environ.setdefault(name, "20")
    importlib.import_module("lar.cli.runner")
    if not is_set:  # A reference's BLAS, as PyTorch's may be, is timed as it comes.
        del os.environ[name]


def main(argv: Sequence[str] | None = None, *, watcher: CrashWatcher | None = None) -> int:
    """Run lar with these arguments, or the process's, and return the exit code."""
    from lar.cli.runner import CommandRunner
    from lar.flags.arguments import Arguments

    words = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(verbose="--verbose" in words)
    try:
        return int(CommandRunner(Arguments(words), console, watcher).run()["exit_code"])
    except KeyboardInterrupt:
        console.error("interrupted")
        return ExitCode.INTERRUPTED
    except Exception as caught:
        if console.verbose:
            import traceback

            Console().log(*traceback.format_exc().splitlines())
        error = explain(caught, "lar")
        console.error(error.message, *error.details)
        return error.exit_code
