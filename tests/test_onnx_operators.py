"""The wide check: ONNX's own operator tests, against fetching every tensor with plain onnxruntime."""

import numpy as np
import onnx
import pytest

import lar

from operator_cases import all_cases, runnable
from support import errors, extents, fetch_every_tensor, load_json

pytestmark = pytest.mark.slow

SHARDS = 8
RANDOM = ("bernoulli", "random", "training_dropout", "multinomial")


def check_range_and_profile(case, inputs):
    flags = {"range": "inf", "profile": "p.json", "iter": 1, "warmup_iter": 0, "multithread": 2}
    report = lar.run("case.onnx", input=inputs, quiet=True, **flags)
    assert load_json("p.json")["profiled_runs"] == 1
    assert all("SequenceMap" in t["reason"] or "opset 8" in t["reason"] for t in report["range"]["skipped"])
    if any(word in case.name for word in RANDOM):
        return

    try:
        values = inputs | fetch_every_tensor(case.model, inputs)
    except RuntimeError:  # A tensor in between has a type that `run` cannot return.
        return
    constants = {node.output[0] for node in case.model.graph.node if node.op_type == "Constant"}
    floats = {
        name: value
        for name, value in values.items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and name not in constants
    }
    measured = extents(report)
    for name, value in floats.items():
        expected = (value.min(), value.max()) if value.size else None
        if expected is None or measured[name] is None:
            assert measured[name] == expected, name
        else:
            # Fetching a float16 tensor rounds it where the engine would have gone on in float32.
            has_half = any(other.dtype == np.float16 for other in floats.values())
            np.testing.assert_allclose(
                measured[name], expected, *((4e-3, 1e-3) if has_half else (0, 0)), err_msg=name
            )
    offenders = {name for name, value in floats.items() if not np.isfinite(value).all()}
    named = {name for finding in errors(report) for name in (finding["tensor"], *finding["later"])}
    assert named & floats.keys() == offenders


def alarms(report):
    """Some cases are about empty or zero outputs, on which a check rightly asks for other data."""
    return [error for error in errors(report) if "blank_outputs" not in error]


def check_healthy(case, inputs):
    """No check raises an alarm, and a dump of every tensor is read back."""
    flags = {"iter": 1, "warmup_iter": 0, "multithread": 1, "quiet": True}
    checks = {"compare": "unoptimized", "check_dispatch": True, "io_dump": "log.txt", "bin_io_dump": "dump"}
    assert alarms(lar.run("case.onnx", input=inputs, **checks, **flags)) == []
    if not any(word in case.name for word in RANDOM):
        assert alarms(lar.run("case.onnx", input="dump", expect="dump", check_var_value=1, **flags)) == []


def run_shard(check, cases):
    ran, failures = 0, []
    for case in cases:
        if (inputs := runnable(case)) is not None:
            ran += 1
            onnx.save(case.model, "case.onnx")
            try:
                check(case, inputs)
            except (AssertionError, KeyError, lar.LarError) as error:
                failures.append(f"{case.name}: {error!r:.600}")
    assert not failures, "\n".join(failures)
    assert ran > 0.7 * len(cases)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_range_and_profile_agree_with_fetching_every_tensor(shard):
    run_shard(check_range_and_profile, all_cases()[shard::SHARDS])


# A quarter of them, to keep the tests quick.
@pytest.mark.parametrize("shard", range(SHARDS // 4))
def test_healthy_models_raise_no_alarm(shard):
    run_shard(check_healthy, all_cases()[shard::SHARDS])
