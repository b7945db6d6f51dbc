"""The timed session of a model of some size loads beside its probes."""

import threading

import numpy as np
import pytest

import lar

from support import extents, fetch_every_tensor, parse, save

LAYERS = "g (float[1,1500] x) => (float[1,1500] y) { a = MatMul(x, u)  b = MatMul(a, v)  c = MatMul(b, w)  y = Neg(c) }"


@pytest.fixture(scope="module")
def layers():
    random = np.random.default_rng(0)
    return parse(LAYERS, **{name: random.standard_normal((1500, 1500), np.float32) for name in "uvw"})


@pytest.fixture
def loads(monkeypatch):
    """Return a list that gets each session's purpose, and whether the main thread has loaded it."""
    seen, plain = [], lar.Engine.open

    def open_and_record(engine, source, **options):
        seen.append((options.get("purpose", "timing"), threading.current_thread() is threading.main_thread()))
        return plain(engine, source, **options)

    monkeypatch.setattr(lar.Engine, "open", open_and_record)
    return seen


def test_it_is_loaded_once_and_the_probes_in_pieces(layers, loads):
    inputs = {"x": np.ones((1, 1500), np.float32)}
    report = lar.run(save(layers), range="inf", input=inputs, multithread=2, iter=1, quiet=True)
    assert sorted(loads) == [("probing", False), ("probing", False), ("timing", False)]
    assert report["timing"]["load_ms"] > 0
    for name, value in fetch_every_tensor(layers, inputs).items():
        assert extents(report)[name] == pytest.approx((value.min(), value.max()), rel=1e-4)


@pytest.mark.parametrize("flags", [{"multithread": 1}, {"benchmark": True}, {"profile": "profile.json"}])
def test_it_loads_alone_on_one_thread_and_where_time_is_the_subject(layers, loads, flags):
    lar.run(save(layers), range="inf", iter=1, quiet=True, **{"multithread": 2} | flags)
    assert all(is_on_main for _, is_on_main in loads)
