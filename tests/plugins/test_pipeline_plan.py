"""Plans, against brute force and against what the model's own protobuf says."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lar_plugins.execution.pipeline.cuts import SLACK, choose_cuts

from pipelines import expansion, hops, tangle
from support import parse, run


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.integers(1, 50), st.sampled_from([0.5, 1, 2, 3.5, math.inf])), min_size=1, max_size=9
    ),
    st.data(),
)
def test_cuts_are_the_narrowest_of_the_balanced(items, data):
    costs, widths = zip(*items, strict=True)
    allowed = [position for position in range(1, len(items)) if math.isfinite(widths[position])]
    count = data.draw(st.integers(1, len(allowed) + 1))

    def judge(cuts):
        loads = [sum(costs[a:b]) for a, b in itertools.pairwise([0, *cuts, len(costs)])]
        return max(loads), sum(widths[cut] for cut in cuts), sum(load**2 for load in loads)

    every = {cuts: judge(cuts) for cuts in itertools.combinations(allowed, count - 1)}
    limit = min(every.values())[0] * (1 + SLACK)
    first, *cuts = choose_cuts(costs, widths, count)
    bottleneck, *rest = every[tuple(cuts)]
    assert (first, bottleneck <= limit) == (0, True)
    assert rest == min(others for dearest, *others in every.values() if dearest <= limit)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 6))
def test_copies_are_what_the_stages_need(seed, count):
    model = tangle(seed)
    plan = run(model, pipeline=count, warmup_iter=0)["pipeline"]
    stage = {name: number for number, each in enumerate(plan["stages"]) for name in each["nodes"]}
    assert [name for each in plan["stages"] for name in each["nodes"]] == [
        node.name for node in model.graph.node
    ]
    assert sorted(set(stage.values())) == list(range(count))

    home = {node.output[0]: stage[node.name] for node in model.graph.node}
    reads = {(name, stage[node.name]) for node in model.graph.node for name in node.input if name in home}
    assert hops(plan["direct_copies"]) == sorted(
        (t, home[t], at, "forward") for t, at in reads if home[t] != at
    )
    assert hops(plan["copies"]) == expansion(plan["direct_copies"])


def names(model, count, **flags):
    return [stage["nodes"] for stage in run(model, pipeline=count, **flags)["pipeline"]["stages"]]


def test_stages_are_even_in_work_and_not_in_nodes():
    body = "[big] a = MatMul(x, w) [r] b = Relu(a) " + " ".join(
        f"[m{n}] {y} = MatMul({x}, w{n})" for n, (x, y) in enumerate(["bc", "cd", "de", "ey"])
    )
    small = {f"w{n}": np.ones((64, 64), np.float32) for n in range(4)}
    model = parse(
        f"g (float[n,256] x) => (float[n,64] y) {{ {body} }}", w=np.ones((256, 64), np.float32), **small
    )
    assert names(model, 2, batch_size=64) == [["big", "r"], ["m0", "m1", "m2", "m3"]]


def test_a_loop_costs_all_its_trips():
    loop = "Loop<body = b (int64 i, bool c, float[4] s) => (bool d, float[4] t) { d = Identity(c) t = MatMul(s, w) }>(trips, , x)"
    model = parse(
        f"g (float[4] x) => (float[4] y) {{ [loop] a = {loop} [p] b = Sin(a) [q] e = Sin(b) [r] y = Sin(e) }}",
        w=np.eye(4, dtype=np.float32),
        trips=np.int64(9000),
    )
    stages = run(model, pipeline=2)["pipeline"]["stages"]
    assert [(stage["nodes"], stage["macs"]) for stage in stages] == [
        (["loop"], 9000 * 16),
        (["p", "q", "r"], 0),
    ]


def test_a_narrow_cut_beats_the_most_even_one():
    lines = [f"t{n + 1} = Sin(t{n})" for n in range(22)]
    lines[11] = "t12 = Add(t11, t9)"
    plan = run(f"g (float[1] t0) => (float[1] t22) {{ {' '.join(lines)} }}", pipeline=2)["pipeline"]
    assert [len(stage["nodes"]) for stage in plan["stages"]] == [12, 10]
    assert hops(plan["copies"]) == [("t12", 0, 1, "forward")]


def test_a_quantised_kernel_is_not_cut_apart():
    def layer(x, y):
        return f"{x}f = DequantizeLinear({x}, s) {x}m = MatMul({x}f, wf) {y} = QuantizeLinear({x}m, s)"

    text = f"g (uint8[4,4] a) => (uint8[4,4] d) {{ wf = DequantizeLinear(w, s) {layer('a', 'b')} {layer('b', 'c')} {layer('c', 'e')} {layer('e', 'd')} }}"
    plan = run(parse(text, w=np.eye(4, dtype=np.uint8), s=np.float32(0.5)), pipeline=2)["pipeline"]
    assert hops(plan["copies"]) == [("c", 0, 1, "forward")]


@pytest.mark.parametrize("count", [3, 200])
def test_too_small_a_graph(cli, count):
    text = "g (float[2] x) => (float[2] y) { k = Neg(w) unused = Abs(x) a = Add(x, k) y = Mul(a, k) }"
    run(parse(text, w=np.ones(2, np.float32)), pipeline=2)
    cli("model.onnx", "--pipeline", count).refused(f"too small for {count} devices", "2 operators")
