"""Seeded graphs of the patterns that the engine fuses and lays out anew, with a fault at any chosen node."""

import re

import numpy as np
from onnxruntime import quantization

from support import parse, save

# Each keeps the shape, and passes a change in {a} on to its result. Capital letters stand for new weights.
STEPS = [
    "Conv<pads=[1,1,1,1]>({a}, {W})",
    "Conv<pads=[1,1,1,1]>({a}, {W}, {B})",
    "Conv({a}, {P}, {B})",
    "Conv<group={channels}, pads=[1,1,1,1]>({a}, {D})",
    "BatchNormalization({a}, {S}, {B}, {B}, {S})",
    "Add({a}, {C})",
    "Mul({a}, {C})",
    "Add({a}, {b})",
    "Sum({a}, {b})",
    "Relu({a})",
    "LeakyRelu({a})",
    "Tanh({a})",
    "HardSigmoid({a})",
    "Clip({a}, low, high)",
    "MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>({a})",
    "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>({a})",
    "Transpose<perm=[0,1,3,2]>({a})",
    "MatMul({a}, {M})",
    "Identity({a})",
]
CONVOLUTIONS = 4
# These need as many channels as rows and columns, so that no shape gives a layout away.
CUBE_STEPS = [
    "Transpose<perm=[0,2,3,1]>({a})",
    "Transpose<perm=[0,3,1,2]>({a})",
    "Transpose<perm=[0,2,1,3]>({a})",
    "Softmax<axis=1>({a})",
    "Mul({a}, {b})",
    "Sigmoid({a})",
]


def weight_ranges(channels, side):
    return {
        "W": ((channels, channels, 3, 3), -0.15, 0.15),
        "P": ((channels, channels, 1, 1), -0.4, 0.4),
        "D": ((channels, 1, 3, 3), -0.5, 0.5),
        "B": ((channels,), -0.2, 0.2),
        "S": ((channels,), 0.8, 1.2),
        "C": ((channels, 1, 1), 0.6, 1.2),
        "M": ((side, side), -0.6, 0.6),
    }


def quantise(model, inputs, form, path):
    """Save a copy that onnxruntime's quantiser has calibrated on these inputs. `form` is QDQ or QOperator."""

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    types = dict.fromkeys(["activation_type", "weight_type"], quantization.QuantType.QUInt8)
    source = save(model, "float.onnx")
    quantization.quantize_static(source, path, Calibration(), quantization.QuantFormat[form], **types)
    return path


class Generated:
    """Node `n<i>` computes `t<i>` from `t<i-1>`, and perhaps from an earlier tensor. The last is the output."""

    def __init__(self, seed, nodes=14, channels=16, side=6):
        """The engine pads 12 or 20 channels to whole blocks."""
        self.shape = (1, channels, side, side)
        steps = STEPS + CUBE_STEPS * (channels == side)
        rng = np.random.default_rng(seed)
        self.weights, self.steps = {"low": np.float32(-1), "high": np.float32(2)}, []
        for number in range(nodes):
            names = ["x", *(f"t{earlier}" for earlier in range(number))]
            step = steps[rng.integers(CONVOLUTIONS if rng.random() < 0.25 else len(steps))]
            fields = {"a": names[-1], "b": str(rng.choice(names)), "channels": channels}
            for letter, (shape, low, high) in weight_ranges(channels, side).items():
                if f"{{{letter}}}" in step:
                    fields[letter] = f"{letter}{number}"
                    self.weights[fields[letter]] = rng.uniform(low, high, shape).astype(np.float32)
            self.steps.append(step.format(**fields))
        self.inputs = {"x": rng.normal(size=self.shape).astype(np.float32)}
        self.victim = int(rng.integers(nodes))
        self.names_collide = False
        """Whether each node is named like its result, as some exporters do."""

    def model(self, fault=None, **weights):
        """`fault` replaces the victim's line. `{right}` in it is the right value, and `{t}` the name to define."""
        lines = [f"[n{number}] t{number} = {step}" for number, step in enumerate(self.steps)]
        if fault:
            planted = fault.format(right="right", t=f"t{self.victim}")
            lines[self.victim] = f"[n{self.victim}] right = {self.steps[self.victim]} {planted}"
        port = f"float{list(self.shape)}"
        text = f"g ({port} x) => ({port} t{len(lines) - 1}) {{ {' '.join(lines)} }}"
        if self.names_collide:
            text = re.sub(r"\[n(\d+)\]", r"[t\1]", text)
        used = {name: value for name, value in self.weights.items() if name in text}
        return parse(text, opset=17, domains=["ai.onnx.contrib"], **used, **weights)
