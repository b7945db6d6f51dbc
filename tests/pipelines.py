"""Models for pipelines, and reading their plans."""

import numpy as np

from support import parse


def tangle(seed, nodes=9):
    """Node `n<i>` reads the tensor before it, and an earlier one or a weight, which others may read too."""
    rng = np.random.default_rng(seed)
    tensors, weights, lines = ["x"], {}, []
    for number in range(nodes):
        if number == 0 or rng.random() < 0.5:
            other = f"w{rng.integers(4)}"
            weights.setdefault(other, rng.normal(0, 0.5, (3, 3)).astype(np.float32))
        else:
            other = rng.choice(tensors)
        op_type = rng.choice(["Add", "Sub", "MatMul"] if other in weights else ["Add", "Sub"])
        lines.append(f"[n{number}] t{number} = {op_type}({tensors[-1]}, {other})")
        tensors.append(f"t{number}")
    return parse(f"g (float[3,3] x) => (float[3,3] {tensors[-1]}) {{ {' '.join(lines)} }}", **weights)


def hops(copies):
    return sorted((copy["tensor"], copy["source"], copy["target"], copy["phase"]) for copy in copies)


def expansion(direct_copies):
    found = set()
    for tensor, source, target, phase in hops(direct_copies):
        for low in range(min(source, target), max(source, target)):
            found.add((tensor, low, low + 1, phase) if phase == "forward" else (tensor, low + 1, low, phase))
    return sorted(found)


def two_branches(layers=10):
    """Two inputs, each through its own row of Adds with weights of zero, and then their sum."""
    lines, weights = [], {}
    for side in ("left", "right"):
        values = [side, *(f"{side}_act{layer}" for layer in range(layers))]
        for layer in range(layers):
            weights[f"{side}_w{layer}"] = np.zeros((3, 3), np.float32)
            lines.append(f"[{side}_add{layer}] {values[layer + 1]} = Add({side}_w{layer}, {values[layer]})")
    lines.append(f"[join] out = Add(left_act{layers - 1}, right_act{layers - 1})")
    text = f"g (float[4,3,3] left, float[4,3,3] right) => (float[4,3,3] out) {{ {' '.join(lines)} }}"
    return parse(text, opset=9, ir=7, **weights)
