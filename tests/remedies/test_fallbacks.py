"""Remedies for nodes that fall back from a device, against the unchanged graph on the CPU."""

import numpy as np
import pytest
from sketching import settled, sketch

import lar
from lar.devices import find_device
from lar.engine import Source
from lar.remedies.speed.devices.integer_types import IntegerTypes
from lar.remedies.speed.devices.missing_operators import MissingOperators

from remedying import left_alone, noise

INPUTS = {"x": (4, 8), "mask": noise(4, 8) > 0, "bytes": np.arange(224, 256, dtype="B").reshape(4, 8)}
INPUTS |= {"ids": np.arange(32).reshape(4, 8) * 2**33}
NUMBERS = {"one": np.int64(1), "large": np.int64(2**30)}


@pytest.fixture
def engine(webgpu):
    return lar.Engine(device=find_device(webgpu, lar.Engine()))


def falls_back(model, engine):
    parts = engine.open(Source(model.SerializeToString(), None)).parts()
    return any(part.provider != engine.device.provider for part in parts)


@pytest.mark.parametrize(
    ("remedy", "body"),
    [
        (
            IntegerTypes,
            "m = Cast<to=7>(mask)  p = CumSum(m, one)  q = Sub(p, one)  r = Mul(q, m)  y = Cast<to=1>(r)",
        ),
        (IntegerTypes, "t = Transpose(bytes)  c = Concat<axis=0>(t, t)  y = Cast<to=1>(c)"),
        (IntegerTypes, "t = Transpose(mask)  u = Transpose(x)  v = Neg(u)  y = Where(t, u, v)"),
        (MissingOperators, "s = Sum(x, x, x)  m = Mean(s, x)  g = Softsign(m)  y = LogSoftmax<axis=0>(g)"),
        (
            MissingOperators,
            "n = Neg(x)  p = Less(x, n)  o = Or(mask, p)  e = Xor(o, mask)  y = Where(e, x, n)",
        ),
    ],
)
def test_nodes_come_to_the_device(engine, remedy, body):
    model, inputs = sketch(body, INPUTS, **NUMBERS)
    assert falls_back(model, engine)
    assert not falls_back(settled(remedy, model, inputs, engine=engine), engine)
    assert left_alone(remedy, model)


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(ids, one)",
        "y = Add(bytes, bytes)",
        "m = Cast<to=7>(bytes)  y = Mul(m, large)",
        "m = Cast<to=7>(x)  y = Add(m, one)",
    ],
)
def test_integers_that_may_be_large_or_wrap_round_keep_their_type(engine, body):
    assert left_alone(IntegerTypes, *sketch(body, INPUTS, **NUMBERS), engine=engine)
