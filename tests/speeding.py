"""Running --speed_up on real engines, with a clock that charges each model by the prices of its nodes."""

import inspect
from functools import partial

import numpy as np
import onnx
import onnxruntime

from lar.context.clock import Clock
from lar.remedies import GraphRemedy

from support import run


class PricedClock(Clock):
    """A run takes 1 ms, and what `price` says of its nodes and its inputs."""

    def __init__(self, price, tick_ms):
        """Whatever its latency, a run moves the clock by a tick. With a long one, races have few turns."""
        super().__init__(lambda: self.time_ns, lambda seconds: None)
        self.time_ns, self._price, self._tick_ns = 0, price, tick_ms * 10**6

    def time_call(self, infer, inputs):
        is_generation = isinstance(infer, partial)
        model = infer.func.__self__ if is_generation else inspect.getclosurevars(infer).nonlocals["model"]
        latency = round(
            1e6 * (1 + self._price([n for part in model.parts for n in part.graph.nodes], inputs))
        )
        self.time_ns += self._tick_ns
        return infer(inputs), self.time_ns, latency


class Clinic:
    """A plugin with remedies of its own, and prices in milliseconds by a node's name or else its type."""

    def __init__(self, remedies, prices, tick_ms=50):
        self._remedies, self._prices, self._tick_ms = remedies, prices, tick_ms

    def lar_configure(self, run):
        run.pace.clock = self.clock = PricedClock(
            self._prices if callable(self._prices) else self._add_up, self._tick_ms
        )

    def lar_remedies(self):
        return self._remedies

    def _add_up(self, nodes, inputs):
        return sum(self._prices.get(node.name, self._prices.get(node.op_type, 0)) for node in nodes)


def swap(op_type, rewrite, name=None, **fields):
    """Return a remedy that replaces each node of a type by what `rewrite` makes of `op` and its inputs."""

    def edit(self, editor):
        for node in editor.nodes(op_type):
            if (new := rewrite(editor.op, *node.inputs)) is not None:
                yield editor.replace(node.outputs[0], new)

    words = {"name": name or op_type.lower(), "cause": f"{op_type} is slow.", "cure": "It is replaced."}
    return type(f"Swap{op_type}", (GraphRemedy,), words | fields | {"rewrite": edit})


def speed_up(model, remedies, prices, path="fast.onnx", tick_ms=50, **flags):
    report = run(model, speed_up=path, plugins=[Clinic(remedies, prices, tick_ms)], **flags)
    assert report["exit_code"] == 0, report["findings"]
    return report


def kept(report):
    return [remedy["name"] for remedy in report["speed_up"]["remedies"]]


def rejected(report):
    return {entry["name"]: entry["reason"] for entry in report["speed_up"]["rejected"]}


def saved_types(path="fast.onnx"):
    return [node.op_type for node in onnx.load(path).graph.node]


def assert_same_answers(inputs, path="fast.onnx", original="model.onnx"):
    onnx.checker.check_model(path, full_check=True)
    expected, actual = (onnxruntime.InferenceSession(each).run(None, inputs) for each in (original, path))
    for one, other in zip(expected, actual, strict=True):
        np.testing.assert_allclose(other, one, 1e-4, 1e-5)
