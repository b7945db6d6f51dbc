"""What the command does differently from `lar.run`."""

import gc
from typing import Any

from lar.console import Console
from lar.engine import ENGINE_VERSION
from lar.engine.advice import clash
from lar.flags.arguments import Arguments
from lar.runner.crashes import CrashWatcher
from lar.runner.runner import Runner
from lar.version import VERSION

_QUESTIONS = ("helpfull", "help", "version", "list_plugins", "completion")


class CommandRunner(Runner):
    """Serves the command, which also answers questions such as --help."""

    def __init__(self, arguments: Arguments, console: Console, watcher: CrashWatcher | None) -> None:
        super().__init__(arguments)
        self.console, self._watcher = console, watcher

    def warn(self, message: str) -> None:
        self.console.log(f"warning: {message}")

    def enter_stage(self, name: str) -> None:
        super().enter_stage(name)
        if not self._watcher:  # The process is someone else's.
            return
        self._watcher.enter_stage(name, self.console.verbose)
        if not gc.isenabled():
            # Frozen objects are not finalised at exit, and a third party's may have a file left to flush.
            if not self.plugins.state.outside:
                gc.freeze()
            gc.enable()

    def run(self) -> dict[str, Any]:
        report = super().run()
        if self._watcher and not self.plugins.state.outside:
            gc.freeze()  # The process ends now, and need not take a large graph apart first.
        return report

    def answer(self) -> bool:
        flags = self.flags
        if not any(flags[name] for name in _QUESTIONS):
            return False

        from lar.cli.completion import bash_script, zsh_script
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
