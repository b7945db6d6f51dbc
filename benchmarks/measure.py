"""Measuring commands and functions in turn, so that a busy machine slows all of them alike."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

SCRIPTS = Path(sys.executable).parent

# A child's peak memory starts from its parent's, so a process that has imported nothing is the parent.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(code, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    exit_code: float


def run_process(command: Sequence[object], exit_codes: Sequence[int] = (0,)) -> Cost:
    done = subprocess.run(
        [sys.executable, "-c", LAUNCHER, *map(str, command)], capture_output=True, text=True
    )
    code, seconds, kibibytes = done.stdout.split()
    if int(code) not in exit_codes:
        raise RuntimeError(f"{command} exited with {code}:\n{done.stderr}")
    return Cost(float(seconds), int(kibibytes) * 1024 / 1e6, int(code))


def median_costs(rounds: int, *commands: Callable[[], Cost]) -> list[Cost]:
    samples = [[command() for command in commands] for _ in range(rounds)]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*samples, strict=True)]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def row(work: str, ours: str, peer: str, ratio: float, target: str, is_met: bool) -> None:
    print(
        f"| {work} | {ours} | {peer} | {ratio:.2f} | {target} | {'yes' if is_met else 'MISSED'} |", flush=True
    )
