"""Seeded graphs of the patterns that the engine fuses and lays out anew, with a fault at any chosen node."""

import numpy as np

from support import parse

CHANNELS = 16
SHAPE = f"float[1,{CHANNELS},6,6]"
# Each keeps the shape, and passes a change in {a} on to its result. Capital letters stand for new weights.
STEPS = [
    "Conv<pads=[1,1,1,1]>({a}, {W})",
    "Conv<pads=[1,1,1,1]>({a}, {W}, {B})",
    "Conv({a}, {P}, {B})",
    f"Conv<group={CHANNELS}, pads=[1,1,1,1]>({{a}}, {{D}})",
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
WEIGHTS = {
    "W": ((CHANNELS, CHANNELS, 3, 3), -0.15, 0.15),
    "P": ((CHANNELS, CHANNELS, 1, 1), -0.4, 0.4),
    "D": ((CHANNELS, 1, 3, 3), -0.5, 0.5),
    "B": ((CHANNELS,), -0.2, 0.2),
    "S": ((CHANNELS,), 0.8, 1.2),
    "C": ((CHANNELS, 1, 1), 0.6, 1.2),
    "M": ((6, 6), -0.6, 0.6),
}


class Generated:
    """Node `n<i>` computes `t<i>` from `t<i-1>`, and perhaps from an earlier tensor. The last is the output."""

    def __init__(self, seed, nodes=14):
        rng = np.random.default_rng(seed)
        self.weights, self.steps = {"low": np.float32(-1), "high": np.float32(2)}, []
        for number in range(nodes):
            names = ["x", *(f"t{earlier}" for earlier in range(number))]
            step = STEPS[rng.integers(CONVOLUTIONS if rng.random() < 0.25 else len(STEPS))]
            fields = {"a": names[-1], "b": str(rng.choice(names))}
            for letter, (shape, low, high) in WEIGHTS.items():
                if f"{{{letter}}}" in step:
                    fields[letter] = f"{letter}{number}"
                    self.weights[fields[letter]] = rng.uniform(low, high, shape).astype(np.float32)
            self.steps.append(step.format(**fields))
        self.inputs = {"x": rng.normal(size=(1, CHANNELS, 6, 6)).astype(np.float32)}
        self.victim = int(rng.integers(nodes))

    def model(self, fault=None, **weights):
        """`fault` replaces the victim's line. `{right}` in it is the right value, and `{t}` the name to define."""
        lines = [f"[n{number}] t{number} = {step}" for number, step in enumerate(self.steps)]
        if fault:
            planted = fault.format(right="right", t=f"t{self.victim}")
            lines[self.victim] = f"[n{self.victim}] right = {self.steps[self.victim]} {planted}"
        text = f"g ({SHAPE} x) => ({SHAPE} t{len(lines) - 1}) {{ {' '.join(lines)} }}"
        used = {name: value for name, value in self.weights.items() if name in text}
        return parse(text, opset=17, domains=["ai.onnx.contrib"], **used, **weights)
