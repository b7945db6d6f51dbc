"""The machine, as a report describes it."""

import os
import platform
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from lar.version import VERSION


def describe_machine() -> dict[str, Any]:
    return {
        "lar": VERSION,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()}",
        "machine": platform.machine(),
        "processor": _processor(),
        "logical_cores": os.cpu_count(),
    }


@cache
def _processor() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "")
    return platform.processor()
