"""Every gradient rule against finite differences, over generated attributes and shapes."""

import re
import zlib

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from lar_plugins import BUILT_INS
from lar_plugins.transform.train.rules import RULES

from gradient_cases import CASES, Dice, Fixed
from gradients import central_difference, gradients, with_weights_as_inputs
from support import ROOT, parse

STEP = 4e-3
ELEMENTS = 12
"""Of each weight, that get a difference of their own."""
IDLE_PLUGINS = sorted(BUILT_INS.keys() - {"train", "inputs", "timing", "threads"})
"""Loading these would be a third of the time of each of the many runs."""


def build(d, op, case):
    """The node, with its outputs weighed and added up. Return the model, its inputs and its weights.

    In half of the models the weights are multiplied by ones of a free shape first, which hides their sizes.
    """
    graph, given, weights, names = onnx.GraphProto(name="g"), {}, {}, []
    hides = d.pick((), (), ("sizes",), ("sizes",), ("sizes", "ranks"))
    for position, value in enumerate(case.inputs):
        name = "" if value is None else f"in{position}"
        if isinstance(value, Fixed):
            graph.node.append(
                helper.make_node(
                    "Constant", [], [name], value=numpy_helper.from_array(np.asarray(value.value))
                )
            )
        elif value is not None:
            weights[name] = value = np.asarray(value)
            graph.initializer.append(numpy_helper.from_array(value, name))
            if hides and not (op.startswith("Conv") and position):
                given[ones := f"ones{position}"] = np.ones_like(value)
                shape = None if "ranks" in hides else [None] * value.ndim
                graph.input.append(
                    helper.make_tensor_value_info(ones, graph.initializer[-1].data_type, shape)
                )
                graph.node.append(helper.make_node("Mul", [name, ones], [name := f"free{position}"]))
        names.append(name)
    while not names[-1]:
        names.pop()
    domain, _, op_type = op.rpartition(".")
    outputs = [f"out{number}" for number in range(case.outputs)]
    graph.node.append(helper.make_node(op_type, names, outputs, domain=domain, **case.attributes))
    graph.output.extend(
        helper.make_tensor_value_info(name, 1, None) for name in outputs[: 1 if op == "TopK" else None]
    )
    # A weight beside the node, so that there is one to train even if the node passes no gradient.
    weights["spare"] = np.ones(2, np.float32)
    graph.initializer.append(numpy_helper.from_array(weights["spare"], "spare"))
    graph.node.append(helper.make_node("Neg", ["spare"], ["aside"]))
    graph.output.append(helper.make_tensor_value_info("aside", 1, None))
    model = parse("g () => () {}", opset=d.pick(*case.opsets), domains=[domain] if domain else [])
    model.graph.CopyFrom(graph)
    return model, given, weights


def test_every_rule_has_cases_and_is_in_the_manual():
    assert CASES.keys() == RULES.keys()
    words = set(re.findall(r"\w+", (ROOT / "docs/training.md").read_text("utf-8")))
    assert {op.rpartition(".")[2] for op in RULES} <= words


@pytest.mark.parametrize("op", CASES)
def test_rule(op):
    make, count = CASES[op]
    for number in range(count):
        d = Dice(zlib.crc32(op.encode()), number)
        check(d, *build(d, op, make(d, op)))


def check(d, model, given, weights):
    forward, values = with_weights_as_inputs(model, weights), given | weights
    # Labels near the outputs keep the loss small, and the rounding of its differences with it.
    labels = {
        f"label.{o.name}": np.asarray(y + d.normal(y.shape))
        for o, y in zip(model.graph.output, forward(values), strict=True)
    }

    def loss(values):
        return sum(
            ((y.astype(np.float64) - label) ** 2).sum()
            for y, label in zip(forward(values), labels.values(), strict=True)
        )

    found = gradients(model, input=given | labels, no_plugin=IDLE_PLUGINS)
    for name, weight in weights.items():
        gradient = found.get(name, np.zeros_like(weight))
        assert (gradient.shape, gradient.dtype) == (weight.shape, weight.dtype)
        singles = (np.arange(weight.size) == n for n in d.rng.permutation(weight.size)[:ELEMENTS])
        for direction in (*singles, d.rng.uniform(-1, 1, weight.size)):
            direction = direction.reshape(weight.shape)
            slope = central_difference(loss, values, name, direction, STEP)
            margin = 3e-3 * (1 + float(np.linalg.norm(gradient)))
            assert (gradient * direction).sum() == pytest.approx(slope, abs=margin), (
                f"{name} of {onnx.printer.to_text(model)}"
            )
