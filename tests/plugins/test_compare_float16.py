"""Deep float16 copies from onnxruntime's converter, whose rounding is as large as a small fault."""

import numpy as np
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from lar.tensors import Discrepancy, Tolerance
from lar.tensors.rounding import FLOAT16

from support import errors, f32, parse, run, save, unoptimized_session, warnings

RANDOM = np.random.default_rng(0)
INPUTS = {"x": f32(RANDOM.normal(size=(8, 32)))}
WEIGHTS = f32(RANDOM.normal(size=(24, 32, 32)) / 6)


def network(last, gains=None):
    """Return residual layers with an exporter's names, and a last node that reads `h`."""
    body = "".join(
        f'["/layer{n}/MatMul"] m{n} = MatMul(l{n}, w{n}) ["/layer{n}/Add"] s{n} = Add(m{n}, l{n}) '
        f'["/layer{n}/Norm"] l{n + 1} = LayerNormalization(s{n}, ones) '
        for n in range(len(WEIGHTS))
    )
    body = body.replace("l0", "x").replace(f"l{len(WEIGHTS)}", "h")
    stored = {f"w{n}": weights for n, weights in enumerate(WEIGHTS)} | {"ones": np.ones(32, "f")} | last[1]
    stored |= {name: stored[name] * f32(gain) for name, gain in (gains or {}).items()}
    return parse(f'g (float[8,32] x) => (float[8,32] y) {{ {body} ["/head/Last"] y = {last[0]} }}', **stored)


def compared(last, gains=None, **flags):
    half = convert_float_to_float16(network(last, gains), keep_io_types=True)
    return run(save(half), compare=save(network(last), "full.onnx"), input=INPUTS, iter=1, **flags)


def cancelling():
    """Return a last node that leaves little of one column, so that its rounding is beyond any bound."""
    (plain,) = unoptimized_session(network(("Identity(h)", {}))).run(None, INPUTS)
    return "Sub(h, last)", {"last": f32(plain * 0.99 * (np.arange(32) == 0))}


@pytest.mark.parametrize("outputs_only", [False, True])
def test_rounding_beyond_the_tolerance_passes_if_each_node_agrees(outputs_only):
    report = compared(cancelling(), outputs_only=outputs_only)
    assert report["findings"] == [] and report["compare"]["outputs"][0]["max_abs_error"] > 0
    assert errors(compared(cancelling(), {"w12": 1.05}, outputs_only=outputs_only))


def test_a_fault_within_the_outputs_tolerance_is_a_gap():
    """The many nodes widen the tolerance to about 3%, although each of them is exact."""
    chain = " ".join(f"t{n + 1} = Neg(t{n})" for n in range(200))
    text = f"g (float[8,32] x) => (float[8,32] y) {{ t0 = Mul(x, gain) {chain} y = Neg(t200) }}"
    half = convert_float_to_float16(parse(text, gain=f32(1.02)), keep_io_types=True)
    report = run(save(half), compare=save(text, "full.onnx", gain=f32(1)), input=INPUTS, outputs_only=True)
    (gap,) = warnings(report)
    assert "t0 differs by more than rounding" in gap["message"]
    assert (report["exit_code"], report["compare"]["coverage"]["complete"]) == (0, False)


def test_a_fault_in_the_last_node_is_not_put_on_the_outputs_cast():
    (finding,) = errors(compared(("Mul(h, last)", {"last": f32(1)}), {"last": 1.05}))
    assert finding["node"] == "/head/Last"


@pytest.mark.parametrize(("scale", "passes"), [(1e-3, True), (2e-7, False)])
def test_an_output_that_underflows_as_a_whole_has_no_excuse(scale, passes):
    exact = INPUTS["x"] * f32(scale)
    found = Discrepancy(Tolerance(rounding=FLOAT16.limit)).add(exact, f32(exact.astype(np.float16)))
    assert found.passed == passes
