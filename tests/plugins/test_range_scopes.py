"""--range inside If, Loop, Scan and functions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lar
from lar.engine.versions import RELEASE

from support import errors, extents, f32, save, warnings

BRANCHES = """g (float[1] x, bool risky) => (float[1] y) {
    outer = Abs(x)
    [choice] y = If(risky) <
        then_branch = a () => (float[1] out) { inner = Exp(outer) out = Tanh(inner) },
        else_branch = b () => (float[1] out) { inner = Neg(outer) out = Identity(inner) }>
}"""


def check(model, limit=1e4, **inputs):
    return lar.run(model, range=limit, input=inputs, iter=1, quiet=True)


def test_only_the_branch_that_is_taken_counts():
    (finding,) = errors(check(save(BRANCHES), x=f32([-20]), risky=True))
    assert (finding["tensor"], finding["scope"]) == ("inner", ["then_branch of choice (If)"])

    report = check("model.onnx", x=f32([-20]), risky=False)
    assert not errors(report)
    assert extents(report)["inner"] == (-20, -20)
    assert [t["name"] for t in report["range"]["not_run"]] == ["inner", "out"]


NESTED = """g (float[3,4] table) => (float[3] sums) <int64 rows = {3}, float start = {0}, float half = {0.5}> {
    [rows_loop] sums = Loop(rows, "") <body = outer (int64 row, bool go) => (bool more, float total) {
        more = Identity(go)
        cells = Gather(table, row)
        [cells_scan] total = Scan(start, cells) <num_scan_inputs = 1,
            body = inner (float before, float cell) => (float after) {
                is_large = Greater(cell, half)
                picked = If(is_large) <
                    then_branch = a () => (float bounded) { square = Mul(cell, cell) bounded = Tanh(square) },
                    else_branch = b () => (float same) { same = Identity(cell) }>
                twice = Add(cell, cell)
                calm = Tanh(twice)
                after = Sum(before, picked, calm)
            }>
    }>
}"""


@given(st.lists(st.sampled_from([0, 0, 0, 1, 2, 3, 11, -60, 70]), min_size=12, max_size=12))
def test_nested_loops_agree_with_stepping_through_them(cells):
    table = f32(cells).reshape(3, 4)
    events = []
    for trips, cell in np.ndenumerate(table):
        if cell > 0.5:
            events.append(("square", list(trips), cell * cell))
        events.append(("twice", list(trips), cell + cell))

    report = check(save(NESTED), 100, table=table)

    first = [event for event in events if abs(event[2]) >= 100][:1]
    assert [f["origins"][0]["name"] for f in errors(report)] == [name for name, _, _ in first]
    for finding in (finding for finding in errors(report) if finding["tensor"] == first[0][0]):
        assert [(finding["tensor"], finding["trips"], finding["value"])] == first
    for name in ("square", "twice"):
        values = [value for tensor, _, value in events if tensor == name]
        assert extents(report).get(name) == ((min(values), max(values)) if values else None)


def test_the_place_is_spelt_out(cli):
    result = cli(save(NESTED), "--range", "100", "--input", "[[0,0,0,0],[0,0,11,0],[70,0,0,0]]")
    assert [" ".join(line.split()) for line in result.out.splitlines()[2:5]] == [
        "in body of rows_loop (Loop), trip 1",
        "body of cells_scan (Scan), trip 2",
        "then_branch of cells_scan/body/If_1 (If)",
    ]
    assert "cell: min 11, max 11" in result.out
    assert "other origin goes out of range too" in result.out


GROWING = """g (float[1] x, int64 trips) => (float[?] y) <float step = {-1}> {
    y = Loop(trips, "", x) <body = b (int64 i, bool go, float[?] state) => (bool more, float[?] longer) {
        more = Identity(go)
        least = ReduceMin(state)
        less = Add(least, step)
        longer = Concat<axis = 0>(state, less)
        root = Sqrt(longer)
    }>
}"""


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 21])
def test_a_nan_in_one_trip_of_a_growing_state(opset):
    (finding,) = errors(check(save(GROWING, opset=opset), x=f32([2]), trips=50))
    assert (finding["tensor"], finding["trips"], finding["value"]) == ("root", [2], "NaN")
    assert (finding["shape"], finding["index"], finding["count"]) == ([4], [3], 1)


def test_a_loop_of_no_trips():
    report = check(save(GROWING), x=f32([2]), trips=0)
    assert (errors(report), len(report["range"]["not_run"])) == ([], 4)


def deep_ifs(depth):
    body = "t0 = Exp(x) y0 = Tanh(t0)"
    for level in range(depth):
        body = f"""y{level + 1} = If(c) <then_branch = a () => (float[1] y{level}) {{ {body} }},
            else_branch = b () => (float[1] e) {{ e = Identity(x) }}>"""
    return f"g (float[1] x, bool c) => (float[1] y{depth}) {{ {body} }}"


def test_branches_at_the_nesting_limit():
    depth = 30 if RELEASE >= (1, 29) else 10  # Older engines take twice as long to load for each level.
    (finding,) = errors(check(save(deep_ifs(depth)), x=f32([20]), c=True))
    assert (finding["tensor"], len(finding["scope"])) == ("t0", depth)


def test_contrib_operators_in_and_around_a_loop():
    text = """g (float[1] x) => (float[1] y) <int64 n = {3}> {
        a = com.microsoft.Gelu(x)
        last = Loop(n, "", a) <body = b (int64 i, bool go, s) => (bool more, t) {
            more = Identity(go) u = com.microsoft.Gelu(s) t = Mul(u, u) }>
        after = Neg(last) y = Tanh(after) }"""
    report = check(save(text, domains=["com.microsoft"]), x=f32([11]))
    assert [(f["tensor"], f["trips"]) for f in errors(report)] == [("t", [1])]
    assert set(extents(report)) == {"x", "a", "u", "t", "last", "after", "y"}


FUNCTIONS = """g (float[1] x) => (float[1] y) {
    [mild] a = local.Outer<gain = 1.0>(x)
    [wild] b = local.Outer<gain = 30.0>(x)
    [plain] c = local.Inner(x)
    y = Sum(a, b, c)
}
<domain: "local", opset_import: ["": 21, "local": 1]>
Outer <gain> (v) => (r) { [deeper] r = local.Inner<factor: float = @gain>(v) }
<domain: "local", opset_import: ["": 21]>
Inner <factor: float = 2.0> (v) => (r) {
    k = Constant<value_float: float = @factor>()
    scaled = Mul(v, k)
    [blow] grown = Exp(scaled)
    r = Tanh(grown)
}"""


def test_functions_are_checked_at_each_call_in_the_files_own_names():
    report = check(save(FUNCTIONS, domains=["local"]), x=f32([1]))
    (finding,) = errors(report)
    assert (finding["tensor"], finding["node"]) == ("grown", "blow")
    assert finding["scope"] == ["function Outer, called by wild", "function Inner, called by deeper"]
    assert [t["max"] for t in report["range"]["tensors"] if t["name"] == "scaled"] == [1, 30, 2]


def test_a_subgraph_that_probes_cannot_reach_is_reported(cli):
    text = """g (seq(float[1]) s) => (seq(float[1]) r) {
        r = SequenceMap(s) <body = b (float[1] e) => (float[1] hidden) { hidden = Exp(e) }> }"""
    report = check(save(text))
    assert [t["name"] for t in report["range"]["skipped"]] == ["hidden"]
    assert "SequenceMap" in warnings(report)[0]["message"]
    assert "1 skipped" in cli("model.onnx", "--range=inf").out
