"""The script that tidies up if lar is killed: it ends the other process, and removes the temporary folders.

The other process cannot see to that itself, as the engine may hold the GIL for as long as a load takes.
"""

import glob
import os
import shutil
import signal
import sys
import time
from contextlib import suppress

ATTEMPTS, WAIT_S = 20, 0.05


def kill_group(leader: int) -> None:
    """Kill a process, with any that it has started."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


def main() -> None:
    """Read the id of each new process, or 0 when it is gone. The input ends only if lar has died."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    process = 0
    for line in sys.stdin:
        process = int(line)
    if process:
        kill_group(process)
    for _ in range(ATTEMPTS):  # A process takes a moment to die, and may write until then.
        time.sleep(WAIT_S)
        if not (folders := glob.glob(glob.escape(sys.argv[1]) + "*")):
            return
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
