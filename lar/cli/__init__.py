"""The command: arguments in, exit code out."""

import gc
import importlib
import io
import sys
from collections.abc import Sequence

from lar.console import Console
from lar.errors import ExitCode, explain
from lar.runner.crashes import CrashWatcher


def command() -> int:
    """Do what `main` does, in a process that does nothing else."""
    # The imported modules live to the end. Searching them for garbage would take a tenth of a plain run.
    gc.disable()  # Until the first stage, by when the plugins are imported too.
    importlib.import_module("lar.cli.runner")
    gc.freeze()
    with CrashWatcher() as watcher:
        return main(watcher=watcher)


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
