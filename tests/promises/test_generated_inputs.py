"""On ONNX's operator tests, a seed gives the values that it gave in the last release, and few models fail on them."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from operator_cases import all_cases, runnable

pytestmark = pytest.mark.slow

GENERATE = """
import pickle, sys, pathlib, lar

class Spy:
    @lar.hookimpl
    def lar_after_iteration(self, iteration):
        seen[path.stem] = iteration.inputs, iteration.outputs

seen = {}
for path in sorted(pathlib.Path("cases").iterdir()):
    try:
        lar.run(path, plugins=[Spy()], seed=5, iter=1, warmup_iter=0, multithread=1, quiet=True)
    except lar.LarError:
        pass
pathlib.Path(sys.argv[1]).write_bytes(pickle.dumps(seen))
"""
# The release gave an encoder none of its categories, and a rotation only the position 0.
MEANINGLESS = ("label_encoder", "rotary_embedding")


def test_on_onnxs_operator_tests(released_source):
    Path("cases").mkdir()
    cases = [case for case in all_cases() if runnable(case) is not None]
    for case in cases:
        onnx.save(case.model, f"cases/{case.name}.onnx")
    with subprocess.Popen([sys.executable, "-c", GENERATE, "now.pickle"]):
        released = os.environ | {"PYTHONPATH": str(released_source)}
        subprocess.run([sys.executable, "-c", GENERATE, "then.pickle"], env=released, check=True)
    now, then = (pickle.loads(Path(f"{when}.pickle").read_bytes()) for when in ("now", "then"))

    assert len(now) > 0.99 * len(cases) > 1000
    assert then.keys() <= now.keys()
    for name, (inputs, outputs) in then.items():
        is_empty = any(isinstance(value, np.ndarray) and not value.size for value in outputs.values())
        if not (is_empty or any(word in name for word in MEANINGLESS)):
            assert spelt(now[name][0]) == spelt(inputs), name


def spelt(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tolist() if value.dtype == object else value.tobytes()
    if isinstance(value, dict):
        return {key: spelt(each) for key, each in value.items()}
    return list(map(spelt, value)) if isinstance(value, list) else value
