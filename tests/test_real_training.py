"""Gradients of real models. These tests run only when LAR_MODELS names a folder for them."""

import numpy as np
import onnx
import pytest

import models
from gradients import gradients, weights_of, with_weights_as_inputs
from real import FOLDER, MARKS

pytestmark = MARKS
STEP = 1e-3
"""As a share of each weight's size."""
PARTS = 4
"""Of the weights, each with its own direction, so that those with large gradients do not hide the others."""


def provide(name):
    try:
        return onnx.load(models.provide(FOLDER, name))
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


def check(model, inputs, label, loss, loss_of, tolerance):
    """Return the number of weights."""
    found = gradients(model, input=inputs | {"label": label}, loss=loss)
    weights = {name: value for name, value in weights_of(model).items() if name in found}
    sizes = {name: np.sqrt(np.square(value).mean()) for name, value in weights.items()}
    forward, rng = with_weights_as_inputs(model, weights), np.random.default_rng(0)

    def loss_at(direction, step):
        moved = {name: weights[name] + np.float32(step) * change for name, change in direction.items()}
        return loss_of(forward(inputs | weights | moved)[0].astype(np.float64))

    for part in np.array_split(list(found), PARTS):
        direction = {name: rng.standard_normal(found[name].shape, np.float32) * sizes[name] for name in part}
        slope = (loss_at(direction, STEP) - loss_at(direction, -STEP)) / (2 * STEP)
        along = sum((found[name] * direction[name]).sum(dtype=np.float64) for name in part)
        # The slope along a random direction is about the gradient's norm, but may by chance be far less.
        norm = np.sqrt(sum(np.square(found[name] * sizes[name], dtype=np.float64).sum() for name in part))
        assert along == pytest.approx(slope, abs=tolerance * norm)
    return len(found)


# A step crosses the kinks of thousands of Relus, which spoils the differences. A smooth twin has none.
@pytest.mark.parametrize(("activation", "tolerance"), [("Relu", 0.05), ("Tanh", 0.005)])
def test_resnet50(activation, tolerance):
    model, inputs = (
        provide("resnet50"),
        {name: value[:1] for name, value in models.input_set("resnet50").items()},
    )
    for node in model.graph.node:
        node.op_type = node.op_type.replace("Relu", activation)
    assert check(model, inputs, np.array([7]), "nll", lambda y: -np.log(y[0, 7]), tolerance) == 161


def test_minilm():
    ids = np.array([[101, 2023, 2023, 3231, 102, 0], [101, 2023, 2003, 1037, 3231, 102]])
    inputs = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": ids % 2}
    label = np.random.default_rng(1).standard_normal((2, 6, 384), np.float32)
    assert check(provide("minilm"), inputs, label, "mse", lambda y: ((y - label) ** 2).sum(), 0.002) == 101
