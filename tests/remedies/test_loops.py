"""Remedies for the bodies of loops, against the unchanged graph."""

import numpy as np
import pytest
from sketching import body_types, ints, settled, sketch

from lar.remedies.speed.loops.carried_constants import CarriedConstants
from lar.remedies.speed.loops.growing_results import GrowingResults
from lar.remedies.speed.loops.invariant_work import InvariantWork
from lar.remedies.speed.loops.mapped_sequence import MappedSequence
from lar.remedies.speed.loops.row_by_row import RowByRow

from remedying import left_alone, noise, op_types

WEIGHTS = {"w": noise(4, 4), "b": noise(4), "on": np.array(True), "far": ints(2), "two": np.array(2)}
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
    assert left_alone(RowByRow, *by_gather(CELL, goes_on="Less(i, two)"))
    assert left_alone(RowByRow, *scan(CELL, "scan_input_directions=[1],"))
    assert left_alone(RowByRow, *scan("s = Softmax<axis=0>(row)  o = Add(h, s)", outputs="all"))


COUNTED = """count = Cast<to=7>(n)  limit = Cast<to=1>(n)  some = Less(nought, limit)  go = And(some, some)
    end, y = Loop<body = trip (int64 i, bool c, int32 time) => (bool d, int32 next, float[1,4] s) {
        next = Add(time, one)  row = Gather(x, time)  s = MatMul(row, w)  f = Cast<to=1>(i)  g = Cast<to=1>(next)
        a = Less(f, limit)  b = Less(g, limit)  d = And(a, b) }>(count, go, zero)"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("Less(g, limit)", "Less(g, two)"),
        ("Less(g, limit)", "Less(limit, g)"),
        ("Less(nought, limit)", "Less(two, limit)"),
        ("Add(time, one)", "Add(time, time)"),
        ("go, zero", "go, one"),
    ],
)
def test_tensorflows_loop_goes_unless_its_own_counter_or_limit_says_something_else(old, new):
    numbers = {"zero": np.int32(0), "one": np.int32(1), "nought": np.float32(0), "two": np.float32(2)}
    given = {"x": (5, 1, 4), "n": np.array(3, np.int32)}
    model, inputs = sketch(COUNTED.replace(old, new), given, w=noise(4, 4), **numbers)
    if old:
        assert left_alone(RowByRow, model)
    else:
        counts = [inputs | {"n": np.array(count, np.int32)} for count in (0, 1, 5)]
        assert "Loop" not in op_types(settled(RowByRow, model, *counts))


def mapped(split, join):
    text = f"""rows = SplitToSequence<{split}>(x)
        results = SequenceMap<body = each (float[?,?] row) => (float[?,?] s) {{ t = Mul(row, b)  s = Softmax(t) }}>(rows)
        y = ConcatFromSequence<{join}>(results)"""
    return sketch(text, {"x": (3, 2, 4)}, shapes={"x": ["n", "m", 4]}, **WEIGHTS)


@pytest.mark.parametrize(("cut", "joined"), [(0, 0), (1, 0), (-2, -1)])
def test_a_map_over_the_rows_of_a_tensor_becomes_a_scan(cut, joined):
    model, inputs = mapped(f"axis={cut}, keepdims=0", f"axis={joined}, new_axis=1")
    assert op_types(settled(MappedSequence, model, inputs, {"x": noise(1, 5, 4)})) == ["Scan"]
    assert left_alone(MappedSequence, *mapped(f"axis={cut}, keepdims=0", f"axis={joined}"))


@pytest.mark.parametrize("outputs", ["y", "all", "y all"])
@pytest.mark.parametrize("build", [by_gather, scan])
def test_a_running_sum_needs_no_loop(build, outputs):
    model, inputs = build("t = Tanh(row)  o = Add(t, h)  s = Identity(o)", outputs=outputs)
    no_trips = [inputs | {"n": np.array(0)}] if outputs == "y" else []
    assert not {"Loop", "Scan"} & set(op_types(settled(RowByRow, model, inputs, *no_trips)))
    for other in ("t = Mul(row, h)  o = Add(t, h)", "o = Sub(row, h)", "a = Add(row, h)  o = Relu(a)"):
        assert left_alone(RowByRow, *build(f"{other}  s = Identity(o)", outputs=outputs))


def listing(join, append="SequenceInsert(so_far, piece)", outputs="y"):
    text = f"""empty = SequenceEmpty<dtype=1>()
        all, last = Loop<body = trip (int64 i, bool c, seq(float[1,4]) so_far, float[1,4] h)
            => (bool d, seq(float[1,4]) more, float[1,4] o) {{
            d = Identity(c)  piece = Gather(x, i)  o = Add(h, piece)  more = {append} }}>(n, on, empty, start)
        y = ConcatFromSequence<{join}>(all)"""
    return sketch(text, INPUTS, outputs=outputs, first=np.array(0), **WEIGHTS)


@pytest.mark.parametrize("join", ["axis=0", "axis=-1", "axis=0, new_axis=1", "axis=-2, new_axis=1"])
def test_a_list_that_only_grows_at_its_end_becomes_a_scan_output(join):
    assert "SequenceInsert" not in body_types(settled(GrowingResults, *listing(join, outputs="y last")))
    assert left_alone(GrowingResults, *listing(join, "SequenceInsert(so_far, piece, first)"))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_growing_tensor_becomes_a_scan_output_unless_the_body_reads_it(axis):
    def growing(body):
        text = f"""y = Loop<body = trip (int64 i, bool c, float[a,b] h) => (bool d, float[e,f] o) {{
            d = Identity(c)  row = Gather(x, i)  {body} }}>(n, on, start)"""
        return sketch(text, INPUTS, **WEIGHTS)

    model, inputs = growing(f"o = Concat<axis={axis}>(h, row)")
    assert "Concat" not in body_types(settled(GrowingResults, model, inputs, inputs | {"n": np.array(0)}))
    assert left_alone(GrowingResults, *growing(f"o = Concat<axis={axis}>(row, h)"))
    reading = f"m = ReduceMax(h)  t = Mul(row, m)  o = Concat<axis={axis}>(h, t)"
    assert left_alone(GrowingResults, *growing(reading))


def test_a_body_whose_axes_are_stored_outside_has_known_shapes():
    text = """y = Loop<body = trip (int64 i, bool c, float[a,4] h) => (bool d, float[b,4] o) {
        d = Identity(c)  row = Gather(w, i)  u = Unsqueeze(row, axes)  o = Concat<axis=0>(h, u) }>(n, on, start)"""
    after = settled(GrowingResults, *sketch(text, INPUTS, axes=ints(0), **WEIGHTS))
    assert not next(node for node in after.graph.node if node.op_type == "Loop").attribute[0].g.initializer
