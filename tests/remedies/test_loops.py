"""Remedies for the bodies of loops, against the unchanged graph."""

import numpy as np
import pytest
from sketching import body_types, ints, settled, sketch

from lar.remedies.speed.loops.carried_constants import CarriedConstants
from lar.remedies.speed.loops.invariant_work import InvariantWork
from lar.remedies.speed.loops.row_by_row import RowByRow

from remedying import left_alone, noise, op_types

WEIGHTS = {"w": noise(4, 4), "b": noise(4), "on": np.array(True), "far": ints(2)}
INPUTS = {"x": (5, 1, 4), "start": (1, 4), "n": np.array(3)}


def loop(body, goes_on="Identity(c)", outputs="y all"):
    text = f"""y, all = Loop<body = trip (int64 i, bool c, float[1,4] h) => (bool d, float[1,4] o, float[1,4] s) {{
        d = {goes_on}  {body} }}>(n, on, start)"""
    return sketch(text, INPUTS, outputs=outputs, **WEIGHTS)


def scan(body, settings="", outputs="y all"):
    text = f"""y, all = Scan<num_scan_inputs=1, {settings} body = trip (float[1,4] h, float[1,4] row)
        => (float[1,4] o, float[1,4] s) {{ {body} }}>(start, x)"""
    return sketch(text, INPUTS, outputs=outputs, **WEIGHTS)


def by_gather(body, **options):
    return loop(f"row = Gather(x, i)  {body}", **options)


@pytest.mark.parametrize("outputs", ["y", "y kept"])
@pytest.mark.parametrize(
    "text",
    [
        """kept, y = Loop<body = trip (int64 i, bool c, float[4,4] v, float[1,4] h) => (bool d, float[4,4] u, float[1,4] o)
            { d = Identity(c)  o = MatMul(h, v)  u = STEP(v) }>(n, on, w, start)""",
        """kept, y = Scan<num_scan_inputs=1, body = trip (float[4,4] v, float[1,4] row) => (float[4,4] u, float[1,4] o)
            { o = MatMul(row, v)  u = STEP(v) }>(w, x)""",
    ],
)
def test_a_weight_is_no_longer_carried_unless_it_changes(text, outputs):
    model, inputs = sketch(text.replace("STEP", "Identity"), INPUTS, outputs=outputs, **WEIGHTS)
    after = settled(CarriedConstants, model, inputs, inputs | {"n": np.array(0)})
    assert [len(node.output) for node in after.graph.node if node.attribute] == [1]
    assert left_alone(CarriedConstants, *sketch(text.replace("STEP", "Neg"), INPUTS, **WEIGHTS))


def test_invariant_work_leaves_the_body_but_for_what_is_random_or_may_fail():
    body = """k = Constant<value_float=2.0>()  t = Mul(w, k)  s = MatMul(start, t)  g = Gather(b, far)
        r = RandomUniformLike<seed=1.0>(start)  a = Sum(h, s, g, r)  o = Tanh(a)"""
    after = settled(InvariantWork, *loop(body))
    assert set(body_types(after)) == {"Identity", "Gather", "RandomUniformLike", "Sum", "Tanh"}
    assert "Gather" not in body_types(settled(InvariantWork, *scan(body)))


CELL = "p = Gemm<transB=1>(row, w, b)  s = Relu(p)  q = MatMul(h, w)  a = Add(s, q)  o = Tanh(a)"


@pytest.mark.parametrize("make", [scan, by_gather])
def test_a_cells_input_layer_is_computed_for_all_rows_at_once(make):
    after = settled(RowByRow, *make(CELL))
    assert not {"Gemm", "Relu"} & set(body_types(after)) and "MatMul" in body_types(after)


@pytest.mark.parametrize("make", [scan, by_gather])
def test_a_loop_that_only_maps_rows_goes(make):
    after = settled(RowByRow, *make(CELL, outputs="all"))
    assert not {"Loop", "Scan"} & set(op_types(after))


def test_rows_stay_in_a_loop_that_may_stop_or_runs_backwards():
    assert left_alone(RowByRow, *by_gather(CELL, goes_on="Less(i, n)"))
    assert left_alone(RowByRow, *scan(CELL, "scan_input_directions=[1],"))
    assert left_alone(RowByRow, *scan("s = Softmax<axis=0>(row)  o = Add(h, s)", outputs="all"))
