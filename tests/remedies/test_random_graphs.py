"""All remedies of `--speed_up` in turn, on random graphs, with the plain engine as the oracle."""

import numpy as np
import onnx
import pytest
from composing import Composer
from motifs import MOTIFS
from treating import steps_to_fixed_point

from support import unoptimized_session

TOLERANCE = 1e-4
NEED_ELEMENTS = {"attention", "multi-head-attention", "transformer-fusions", "late-mean"}
"""The engine's fused attention refuses an empty batch, and the mean of nothing is not defined."""


def expectations(model, input_sets):
    """Yield each input with its outputs, and the error that rounding explains in each."""
    session = unoptimized_session(model)
    for inputs in input_sets:
        x, outputs = inputs["x"], session.run(None, inputs)
        if not all(np.isfinite(output).all() for output in outputs):
            continue
        signs = np.random.default_rng(0).choice([-1, 1], x.shape)
        nudged = [
            session.run(None, {"x": (x * (1 + step * signs)).astype(x.dtype)}) for step in (4e-6, -4e-6)
        ]
        slack = [
            TOLERANCE * largest(output)
            + 1e-4
            + 4 * max(largest(other.astype(float) - output) for other in others)
            for output, *others in zip(outputs, *nudged, strict=True)
        ]
        yield inputs, outputs, slack


def largest(values):
    return np.abs(values.astype(float)).max(initial=0)


def assert_as_expected(session, expected):
    for inputs, outputs, slack in expected:
        for wanted, found, error in zip(outputs, session.run(None, inputs), slack, strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(found, wanted, 0, error, err_msg=f"at {inputs['x'].shape}")


def check(seed):
    """Return the names of the remedies that have changed this seed's graph, and kept its answers."""
    composer = Composer(seed)
    model, input_sets = composer.compose(MOTIFS, 6)
    expected, names = list(expectations(model, input_sets)), []
    for name, after in steps_to_fixed_point(model, is_portable=composer.maybe(0.3)):
        names.append(name)
        if name in NEED_ELEMENTS:
            expected = [case for case in expected if case[0]["x"].size]
        assert (after.graph.input, after.graph.output) == (model.graph.input, model.graph.output)
        try:
            onnx.checker.check_model(after)
            assert_as_expected(unoptimized_session(after), expected)
        except Exception as error:
            raise AssertionError(f"Seed {seed}, after {names}: {error}") from error
    return names


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 120), marks=pytest.mark.slow)])
def test_every_remedy_keeps_the_answers_and_all_come_to_rest(seeds):
    names = {name for seed in seeds for name in check(seed)}
    assert len(names) >= 15
