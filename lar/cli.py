"""The command: arguments in, exit code out."""

import gc
import io
import sys
from collections.abc import Sequence

from lar.console import Console
from lar.engine import ENGINE_VERSION
from lar.engine.advice import clash
from lar.errors import ExitCode, explain
from lar.flags.arguments import Arguments
from lar.runner.crashes import CrashWatcher
from lar.runner.runner import Runner
from lar.version import VERSION

_QUESTIONS = ("helpfull", "help", "version", "list_plugins", "completion")


def command() -> int:
    """Do what `main` does, in a process that does nothing else."""
    # The imported modules live to the end. Searching them for garbage would take 5% of a plain run.
    gc.freeze()
    with CrashWatcher() as watcher:
        return main(watcher=watcher)


def main(argv: Sequence[str] | None = None, *, watcher: CrashWatcher | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(verbose="--verbose" in words)
    try:
        return int(_Command(Arguments(words), console, watcher).run()["exit_code"])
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


class _Command(Runner):
    def __init__(self, arguments: Arguments, console: Console, watcher: CrashWatcher | None) -> None:
        super().__init__(arguments)
        self.console, self._watcher = console, watcher

    def warn(self, message: str) -> None:
        self.console.log(f"warning: {message}")

    def enter_stage(self, name: str) -> None:
        super().enter_stage(name)
        if self._watcher:
            self._watcher.enter_stage(name, self.console.verbose)

    def answer(self) -> bool:
        flags = self.flags
        if not any(flags[name] for name in _QUESTIONS):
            return False

        from lar.flags.completion import bash_script, zsh_script
        from lar.runner.help import full_help, plugin_list, short_help

        if flags["helpfull"] or flags["help"]:
            lines = full_help(flags) if flags["helpfull"] else short_help(flags)
        elif flags["version"]:
            lines = [f"lar {VERSION} (onnxruntime {ENGINE_VERSION})", *clash()]
        elif flags["list_plugins"]:
            lines = plugin_list(flags, self.plugins.candidates)
        else:
            lines = (bash_script if flags["completion"] == "bash" else zsh_script)(flags.declarations)
        self.console.show(*lines)
        return True
