"""Applying all remedies of `--speed_up` in turn, without the search and its proof."""

from functools import cache
from pathlib import Path

import onnx
import pytest

import lar
from lar.experiment.drafts import WeightStore
from lar.remedies import WorkingCopy
from lar.remedies.catalogue import built_in

MAX_ROUNDS = 10


@cache
def remedies():
    return [kind() for kind in sorted(built_in("speed_up"), key=lambda kind: (kind.order, kind.name))]


def steps_to_fixed_point(model, input_sets=(), *, is_portable=False):
    """Yield the name of each remedy that changes the model, with the model after it."""
    onnx.save(model, "before.onnx")
    Path("weights").unlink(missing_ok=True)
    copy = WorkingCopy.read(Path("before.onnx"), Path, lar.Engine(), WeightStore(Path("weights")))
    copy.input_sets, copy.is_portable, idle = input_sets, is_portable, 0
    names = []
    for remedy in remedies() * MAX_ROUNDS:
        idle = 0 if remedy.apply(copy) else idle + 1
        if idle == len(remedies()):
            return
        if not idle:
            names.append(remedy.name)
            copy.save(Path("after.onnx"))
            yield remedy.name, onnx.load("after.onnx")
    pytest.fail(f"The remedies do not come to rest: {names}")
