"""Walking a graph in segments gives what one whole run, or a loop written in numpy, does."""

import numpy as np
import pytest

import lar

from generated import Generated
from support import f32, fetch_every_tensor, parse, save


def walked(model, inputs, budget=256, only=None):
    """Each sighting as (name, trips, value), and the bytes of each step."""
    seen, sizes = [], []

    class Walker:
        @lar.hookimpl
        def lar_before_outspec(self, run):
            tensors = [t for t in run.model.graph.tensors.values() if t.kind == "computed"]
            self.walk = run.model.walk([t for t in tensors if only is None or t.name in only])

        @lar.hookimpl
        def lar_before_iteration(self, iteration):
            for step in self.walk.steps(iteration):
                seen.extend((tensor.name, step.trips, value) for tensor, value in step.values.items())
                sizes.append(sum(getattr(value, "nbytes", 0) for value in step.values.values()))

    lar.run(save(model), input=inputs, plugins=[Walker()], tensor_budget=budget, iter=1, quiet=True)
    return seen, sizes


def history(seen, wanted):
    return {trips: value.tolist() for name, trips, value in seen if name == wanted}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("budget", [256, 0.01, 0.003])
def test_segments_stay_within_the_budget_and_change_nothing(seed, budget):
    graph = Generated(seed)
    seen, sizes = walked(graph.model(), graph.inputs, budget)
    truth = fetch_every_tensor(graph.model(), graph.inputs)
    assert [name for name, _, _ in seen] == [f"t{number}" for number in range(len(graph.steps))]
    for name, _, value in seen:
        np.testing.assert_array_equal(value, truth[name])
    assert max(sizes) <= budget * 1e6


NESTED = """g (float[2] x, int64 n) => (y, rows) <int64 three = {3}, float limit = {40}, bool yes = {1}> {
    outer = Neg(x)
    y, rows = Loop(n, yes, x) <body = b (int64 i, bool c, float[2] s) => (bool go, float[2] doubled, float[2] inner) {
        inner = Loop(three, "", s) <body = bb (int64 j, bool cc, float[2] u) => (bool cc, float[2] v) { v = Sub(u, outer) }>
        doubled = Add(inner, inner)
        largest = ReduceMax<keepdims=0>(doubled)
        go = Less(largest, limit) }> }"""


@pytest.mark.parametrize("budget", [256, 1e-6])
@pytest.mark.parametrize("trips", [0, 1, 100])
def test_nested_loops_with_a_condition(budget, trips):
    x = state = f32([1, 2])
    expected = {}
    for outer in range(trips):
        for inner in range(3):
            state = state + x
            expected[outer, inner] = state.tolist()
        if (state := 2 * state).max() >= 40:
            break
    seen, _ = walked(NESTED, {"x": x, "n": trips}, budget)
    assert history(seen, "v") == expected
    assert history(seen, "y") == {(): state.tolist()}
    assert history(walked(NESTED, {"x": x, "n": trips}, budget, only={"v"})[0], "v") == expected


@pytest.mark.parametrize(("axis", "backwards"), [(0, 0), (1, 1), (-1, 0)])
def test_a_scan(axis, backwards):
    model = f"""g (float[3,3] x, float[3] start) => (total, sums) {{
        total, sums = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[{axis}], scan_input_directions=[{backwards}],
        body = b (float[3] s, float[3] item) => (float[3] t, float[3] out) {{ t = Add(s, item) out = Neg(t) }}> }}"""
    x = np.arange(9, dtype=np.float32).reshape(3, 3)
    sums = np.moveaxis(x, axis, 0)[:: -1 if backwards else 1].cumsum(0)
    seen, _ = walked(model, {"x": x, "start": np.zeros(3, np.float32)})
    assert history(seen, "t") == {(trip,): row.tolist() for trip, row in enumerate(sums)}


def test_a_sequence_that_grows_in_a_loop():
    model = """g (float[1] x) => (y) <int64 n = {3}> {
        none = SequenceEmpty<dtype=1>()
        all = Loop(n, "", none) <body = b (int64 i, bool c, seq(float[1]) s) => (bool c, seq(float[1]) longer) {
            step = Cast<to=1>(i) item = Add(x, step) longer = SequenceInsert(s, item) }>
        y = ConcatFromSequence<axis=0>(all) }"""
    seen, _ = walked(model, {"x": f32([5])}, 1e-6)
    assert [len(value) for name, _, value in seen if name == "longer"] == [1, 2, 3]
    assert history(seen, "y") == {(): [5, 6, 7]}


def test_a_cut_before_a_node_that_needs_the_sizes_of_its_inputs():
    model = """g (float[1,1,2,2] x) => (y) { shape = Shape(x) sizes = Add(shape, more) y = Resize(x, "", "", sizes) }"""
    seen, _ = walked(parse(model, more=[0, 0, 0, 2]), {"x": f32([[[[1, 2], [3, 4]]]])}, 1e-6)
    assert history(seen, "y") == {(): [[[[1, 1, 2, 2], [3, 3, 4, 4]]]]}
