"""A very large probed graph runs in pieces, and must read as it does in one."""

import numpy as np
import pytest

from lar.graph import pieces

from generated import Generated
from support import errors, extents, f32, fetch_every_tensor, run, save


@pytest.fixture(autouse=True)
def sessions(monkeypatch):
    """Make any graph count as large, and return a list that gets the number of pieces of each."""
    counts, plain = [], pieces.in_turn
    monkeypatch.setattr(pieces, "LEAST_NODES", 2)
    monkeypatch.setattr(pieces, "PIECE_NODES", 2)
    monkeypatch.setattr(
        pieces, "in_turn", lambda parts, names: counts.append(len(parts)) or plain(parts, names)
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
