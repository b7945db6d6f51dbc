"""The command: arguments in, exit code out."""

import io
import sys
from collections.abc import Sequence

from lar.console import Console
from lar.engine import ENGINE_VERSION
from lar.errors import ExitCode, explain
from lar.flags.arguments import apply_arguments, sole_model
from lar.flags.help import full_help, short_help
from lar.runner import Runner
from lar.version import VERSION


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


def _run(arguments: Sequence[str], console: Console) -> int:
    runner = Runner()
    flags = runner.flags
    for failure in runner.plugins.failures:
        console.log(f"warning: {failure}")
    positional = apply_arguments(flags, arguments)
    console.verbose = flags["verbose"]
    if flags["helpfull"]:
        console.show(*full_help(flags))
    elif flags["help"]:
        console.show(*short_help(flags))
    elif flags["version"]:
        console.show(f"lar {VERSION} (onnxruntime {ENGINE_VERSION})")
    else:
        return int(runner.run(sole_model(flags, positional))["exit_code"])
    return ExitCode.OK
