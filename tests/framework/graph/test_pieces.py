"""A probed graph that is very large, or runs once beside the timed session, must read as it does in one piece."""

import numpy as np
import pytest

import lar
from lar.graph import pieces
from lar.models import mdl

from generated import Generated
from support import errors, extents, f32, fetch_every_tensor, load_json, save
from support import run as run_lar


def run(model, **flags):
    return run_lar(model, multithread=2, **flags)


@pytest.fixture(autouse=True, params=["large", "once"])
def sessions(request, monkeypatch):
    """Have any graph cut for one of the two reasons, and return a list that gets the pieces of each run."""
    counts, plain = [], pieces.in_turn
    if request.param == "large":
        monkeypatch.setattr(pieces, "LEAST_NODES", 2)
    else:
        monkeypatch.setattr(mdl, "AHEAD_BYTES", range(10**6))
    monkeypatch.setattr(pieces, "PIECE_NODES", 2)
    monkeypatch.setattr(
        pieces, "in_turn", lambda parts, *rest: counts.append(len(parts)) or plain(parts, *rest)
    )
    return counts


@pytest.mark.parametrize("seed", range(6))
def test_each_tensor_has_the_extent_that_plain_onnxruntime_finds(sessions, seed):
    graph = Generated(seed)
    found = extents(run(graph.model(), range="inf", input=graph.inputs))
    for name, value in fetch_every_tensor(graph.model(), graph.inputs).items():
        assert found[name] == pytest.approx((value.min(), value.max()), rel=1e-4, abs=1e-4), name
    assert sessions[0] > 3


@pytest.mark.parametrize("seed", range(6))
def test_a_planted_fault_is_blamed(seed):
    graph = Generated(seed)
    model = graph.model("[fault] {t} = Add({right}, nan)", nan=f32(np.nan))
    assert errors(run(model, range="inf", input=graph.inputs))[0]["node"] == "fault"


def test_subgraphs_sequences_and_float16_across_the_cuts(sessions):
    source = """g (float[2] x, bool risky) => (float[2] y) {
        a = Abs(x)  b = Relu(a)  list = SequenceConstruct(a, b)  c = Relu(b)  half = Cast<to=10>(c)  d = Neg(c)
        e = Neg(d)  f = SequenceAt(list, zero)  g = Cast<to=1>(half)  h = Sum(e, f, g)  i = Relu(h)  j = Neg(i)
        y = If(risky) <then_branch = p () => (float[2] out) { [inner] out = Exp(a) },
                       else_branch = q () => (float[2] out) { out = Neg(j) }> }"""
    model, x = save(source, zero=np.array(0)), f32([-20, 1])
    assert extents(run(model, range=1e4, input={"x": x, "risky": False}))["y"] == (3, 60)
    assert errors(run(model, range=1e4, input={"x": x, "risky": True}))[0]["node"] == "inner"
    assert sessions[0] > 1


def test_constants_reach_each_piece_that_reads_them(sessions):
    source = """g (float[2] x) => (float[2] y, float k) {
        k = Constant<value = float {3}>()  unused = Constant<value = float {4}>()  a = Mul(x, k)  b = Neg(a)
        c = Add(b, k)  d = Abs(c)  yes = Constant<value = bool {1}>()
        y = If(yes) <then_branch = p () => (float[2] out) { out = Div(d, k) },
                     else_branch = q () => (float[2] other) { other = Neg(d) }> }"""
    assert extents(run(save(source), range="inf", input={"x": f32([2, 5])}))["y"] == (1, 4)
    assert sessions[0] > 2


def test_a_node_that_fails_in_a_late_piece_is_traced_to_its_cause():
    source = """g (float[2] x) => (float[2] y) {
        a = Abs(x)  b = Neg(a)  [root] c = Sqrt(b)  d = Neg(c)  at = Cast<to=7>(d)  e = Neg(a)
        [pick] y = Gather(e, at) }"""
    with pytest.raises(lar.EngineError):
        run(save(source), range="inf", input={"x": f32([2, 5])}, report="report.json")
    assert errors(load_json("report.json"))[0]["node"] == "root"


def test_a_model_that_the_engine_refuses_fails_as_in_a_plain_run():
    model = save("g (float[2] x) => (float[2] y) { a = Abs(x)  b = Neg(a)  c = Neg(b)  y = Unheard(c) }")
    said = []
    for flags in ({}, {"range": "inf"}):
        with pytest.raises(lar.EngineError) as caught:
            lar.run(model, quiet=True, multithread=2, **flags)
        said.append((caught.value.message, caught.value.details))
    assert said[0] == said[1]
