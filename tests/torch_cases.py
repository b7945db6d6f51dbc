"""Small PyTorch models, healthy and with planted faults. This runs where torch is: `torch_cases.py NAME ...`.

It exports each case with both exporters, runs lar on the export, and writes the reports to reports.json.
"""

import json
import sys
import warnings
from collections import namedtuple

import numpy as np
import onnx
import torch
from torch import nn


def case(reference, *, shape=(2, 16, 8), plant=None, **options):
    """`plant` changes the module before it is exported."""

    def build():
        torch.manual_seed(0)
        module = reference().eval()
        for each in module.modules():
            if isinstance(each, nn.modules.batchnorm._BatchNorm):
                for tensor in (each.running_mean, each.running_var, each.weight, each.bias):
                    tensor.data.uniform_(0.5, 1.5)
        return module

    return build, shape, plant, options


class Block(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.norm, self.up, self.drop, self.down = (
            nn.LayerNorm(8),
            nn.Linear(8, 12),
            nn.Dropout(0.3),
            nn.Linear(12, 8),
        )
        self.step = step

    def forward(self, x):
        return x + self.down(self.step(self.drop(torch.tanh(self.up(self.norm(x))))))


class Stack(nn.Module):
    def __init__(self, step=lambda x: x):
        super().__init__()
        self.layers = nn.ModuleList([Block(lambda x: x), Block(step), Block(lambda x: x)])
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)
        self.conv2, self.bn2 = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x
        return self.relu(out)


def convolutions():
    body = nn.Sequential(Residual(), Residual())
    return nn.Sequential(body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Identity(), nn.Linear(4, 3))


Halves = namedtuple("Halves", ["low", "high"])


class Splitter(nn.Module):
    def __init__(self):
        super().__init__()
        self.both = nn.Linear(8, 16)

    def forward(self, x):
        low, high = self.both(x).chunk(2, -1)
        return {"parts": Halves(low.sin(), high.cos()), "nothing": None}


class Awkward(nn.Module):
    """Modules that are called twice, that return tuples and dicts, and that work in place."""

    def __init__(self):
        super().__init__()
        self.shared, self.split = Block(lambda x: x), Splitter()
        self.parts = nn.ModuleDict({"gru": nn.GRU(8, 8, batch_first=True), "act": nn.SiLU(inplace=True)})
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        low, high = self.split(self.shared(self.shared(x)))["parts"]
        mixed, weights = self.attention(low, high, high)
        mixed = mixed.clone().mul_(2)
        return {"first": self.parts["act"](mixed), "second": self.shared(weights @ high)}


def change(name, **attributes):
    def plant(module):
        for key, value in attributes.items():
            setattr(module.get_submodule(name), key, value)

    return plant


def nudge(name):
    return lambda module: module.get_parameter(name).data.view(-1)[5].add_(0.05)


def length(x):
    """The default exporter notices an int() of a size and fixes the axis, so there the number is given outright."""
    return 16 if torch.compiler.is_exporting() else int(x.shape[1])


PICTURES = {"shape": (2, 4, 8, 8), "axes": {0: "batch"}}
CASES = {
    "healthy": case(Stack),
    "healthy_convolutions": case(convolutions, **PICTURES),
    "healthy_awkward": case(Awkward, axes={0: "batch"}),
    "int": case(lambda: Stack(lambda x: x.reshape(-1, length(x), 3, 4).softmax(-1).flatten(2))),
    "int_slice": case(lambda: Stack(lambda x: x - x[:, : length(x)].mean(1, keepdim=True))),
    "float": case(lambda: Stack(lambda x: x.cumsum(1) / float(length(x)))),
    "branch_on_length": case(lambda: Stack(lambda x: x * 2 if length(x) < 24 else x.abs())),
    "branch_not_taken": case(lambda: Stack(lambda x: x * 2 if length(x) < 3 else x)),
    "dropout": case(Stack, plant=change("layers.1.drop", training=True), keep_mode=True),
    "weight": case(Stack, plant=nudge("layers.1.up.weight")),
    "epsilon": case(Stack, plant=change("layers.1.norm", eps=1e-3)),
    "conv_weight": case(convolutions, plant=nudge("0.1.conv2.weight"), **PICTURES),
    "norm_epsilon": case(convolutions, plant=change("0.1.bn1", eps=1e-2), **PICTURES),
    "weight_in_a_tuple": case(Awkward, plant=nudge("split.both.weight"), axes={0: "batch"}),
    "second_fault": case(Stack, plant=lambda m: [nudge(f"layers.{n}.down.bias")(m) for n in (0, 2)]),
}
globals().update({f"build_{name}": each[0] for name, each in CASES.items()})


def export(name, dynamo):
    build, shape, plant, options = CASES[name]
    module, path, axes = (
        build(),
        f"{name}_{'dynamo' if dynamo else 'traced'}.onnx",
        options.get("axes", {0: "batch", 1: "seq"}),
    )
    if plant:
        plant(module)
    settings = (
        {"dynamic_shapes": [dict.fromkeys(axes, torch.export.Dim.AUTO)]}
        if dynamo
        else {"dynamic_axes": {"x": axes}}
    )
    if options.get("keep_mode") and not dynamo:
        settings |= {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    torch.onnx.export(
        module, (torch.randn(shape),), path, input_names=["x"], dynamo=dynamo, verbose=False, **settings
    )
    if dynamo:
        declare(path, axes)
    return path


def declare(path, axes):
    """Name the axes, and free one that the exporter has fixed, as users do with a model that is too rigid."""
    model = onnx.load(path)
    dims = model.graph.input[0].type.tensor_type.shape.dim
    if any(dims[axis].dim_value for axis in axes):
        del model.graph.value_info[:]
    for info in (model.graph.input[0], *model.graph.output):
        for axis, name in axes.items():
            info.type.tensor_type.shape.dim[axis].dim_param = name
    onnx.save(model, path)


class Forked(nn.Module):
    """Its two lines can be swapped, which shifts the numbers in the exporters' names."""

    def __init__(self, is_swapped):
        super().__init__()
        self.query, self.key, self.is_swapped = nn.Linear(8, 8), nn.Linear(8, 8), is_swapped

    def forward(self, x):
        if self.is_swapped:
            key, query = self.key(x) * 3, self.query(x) * 2
        else:
            query, key = self.query(x) * 2, self.key(x) * 3
        return query - key


def record_activations(module, pictures):
    """As a user would, for a machine without PyTorch."""
    seen = {}
    for name, each in list(module.named_modules())[1:]:
        each.register_forward_hook(
            lambda _, __, out, name=name: seen.update({name: out.detach().clone().numpy()})
        )
    module(pictures)
    np.save("pictures.npy", pictures.numpy())
    np.savez("activations.npz", **seen)


if __name__ == "__main__":
    import lar

    warnings.simplefilter("ignore")
    reports = {}
    for name in sys.argv[1:] or CASES:
        for dynamo in (False, True):
            path = export(name, dynamo)
            print(f"\n== {path}", flush=True)
            reports[path] = lar.run(path, compare=f"torch:{__file__}:build_{name}", iter=1)
    CASES |= {"ordered": case(lambda: Forked(False)), "reordered": case(lambda: Forked(True))}
    for dynamo in (False, True):
        export("ordered", dynamo), export("reordered", dynamo)
    record_activations(CASES["healthy_convolutions"][0](), torch.randn(PICTURES["shape"]))
    with open("reports.json", "w") as file:
        json.dump(reports, file)
