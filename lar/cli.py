"""The command: arguments in, exit code out."""

import faulthandler
import gc
import io
import sys
from collections.abc import Sequence

from lar.console import Console
from lar.engine import ENGINE_VERSION
from lar.errors import ExitCode, explain
from lar.flags.arguments import Arguments, sole_model
from lar.flags.help import full_help, plugin_list, short_help
from lar.runner import Runner
from lar.version import VERSION


def command() -> int:
    """`main`, for a process that does nothing else."""
    # The imported modules live to the end. Searching them for garbage would take 5% of a plain run.
    gc.freeze()
    if "--verbose" in sys.argv:
        faulthandler.enable()  # A crash in native code then shows what lar had called.
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(verbose="--verbose" in arguments)
    try:
        return _run(arguments, console)
    except KeyboardInterrupt:
        console.error("interrupted")
        return ExitCode.INTERRUPTED
    except Exception as caught:
        if console.verbose:
            import traceback

            console.log(*traceback.format_exc().splitlines())
        error = explain(caught, "lar")
        console.error(error.message, *error.details)
        return error.exit_code


def _run(words: Sequence[str], console: Console) -> int:
    arguments = Arguments(words)
    runner = Runner(arguments)
    flags = runner.flags
    for warning in runner.plugins.warnings:
        console.log(f"warning: {warning}")
    positional = arguments.apply(flags)
    console.verbose = flags["verbose"]
    if flags["helpfull"]:
        console.show(*full_help(flags))
    elif flags["help"]:
        console.show(*short_help(flags))
    elif flags["version"]:
        console.show(f"lar {VERSION} (onnxruntime {ENGINE_VERSION})")
    elif flags["list_plugins"]:
        console.show(*plugin_list(flags, runner.plugins.candidates))
    elif flags["completion"]:
        from lar.flags.completion import bash_script, zsh_script

        console.show(*(bash_script if flags["completion"] == "bash" else zsh_script)(flags.declarations))
    else:
        return int(runner.run(sole_model(flags, positional))["exit_code"])
    return ExitCode.OK
