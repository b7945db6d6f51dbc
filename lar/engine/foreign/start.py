"""The script with which the other interpreter starts. It must parse in any Python 3, to refuse an old one."""

import json
import os
import sys
import types

OLDEST_PYTHON = (3, 9)
TOO_OLD, NO_ENGINE = 77, 78
"""The exit statuses with which it says that the environment cannot serve. The log has the reason."""


def main() -> None:
    # From here on, whatever a library prints goes to the log, and whatever it reads is empty.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    greeting, search_path = sys.argv[1], json.loads(sys.argv[2])
    folder = os.path.dirname(os.path.abspath(__file__))
    own = os.path.realpath(folder)
    sys.path[:] = search_path or [entry for entry in sys.path if os.path.realpath(entry) != own]

    # Empty packages make lar's modules importable, without all that its own `__init__` files import.
    for name in ("lar.engine.foreign", "lar.engine", "lar"):
        sys.modules[name] = package = types.ModuleType(name)
        package.__path__, folder = [folder], os.path.dirname(folder)

    if sys.version_info < OLDEST_PYTHON:
        _give_up(TOO_OLD, "It is Python " + sys.version.split()[0] + ".")
    try:
        from lar.engine.foreign.worker import Worker

        worker = Worker()
    except Exception as error:
        _give_up(NO_ENGINE, type(error).__name__ + ": " + str(error))
    else:
        replies.write(b"\n" + greeting.encode() + b"\n")
        worker.serve(requests, replies)


def _give_up(status: int, reason: str) -> None:
    sys.stderr.write("\n" + reason + "\n")
    sys.exit(status)


if __name__ == "__main__":
    main()
