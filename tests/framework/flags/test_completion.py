"""Real shells on a terminal complete a typed line."""

import os
import select
import shutil
import subprocess
import time
from pathlib import Path

import pytest

pty = pytest.importorskip("pty")

AWKWARD = """
from lar.flags import choice
def lar_add_flags(flags):
    flags.add_value("zebra", "It's [odd]: $(touch ran) `touch ran` \\\\", metavar="A:B", parse=choice("striped", "$(touch ran)"))
"""
SHELLS = {"bash": (["--norc", "-i"], ""), "zsh": (["-f", "-i"], "autoload -U compinit; compinit -u -D\n")}


@pytest.mark.parametrize("shell", SHELLS)
def test_flags_choices_and_files(cli, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    Path("awkward.py").write_text(AWKWARD)
    Path("script").write_text(cli("--completion", shell, "--plugin", "awkward.py").out)
    Path("resnet.onnx").touch()
    arguments, setup = SHELLS[shell]
    typed = f'{setup}source ./script\nlar() {{ echo "$@" > seen; }}\nlar res\t--range_gr\t opt\t--zeb\t s\t\nexit\n'
    ours, theirs = pty.openpty()
    terminal = {
        "stdin": theirs,
        "stdout": theirs,
        "stderr": theirs,
        "env": os.environ | {"TERM": "xterm", "HISTFILE": ""},
    }
    with subprocess.Popen([shell, *arguments], start_new_session=True, **terminal) as process:
        os.write(ours, typed.encode())
        deadline = time.monotonic() + 30
        try:
            while process.poll() is None:
                assert time.monotonic() < deadline
                if select.select([ours], [], [], 0.02)[0]:
                    os.read(ours, 4096)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    assert Path("seen").read_text().split() == [
        "resnet.onnx",
        "--range_graph",
        "optimized",
        "--zebra",
        "striped",
    ]
    assert not Path("ran").exists()
