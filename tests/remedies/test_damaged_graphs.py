"""Sound graphs, damaged in several ways at once: the first numbers come back, or a refusal."""

import copy
import random

import numpy as np
import onnx
import pytest
from onnx import helper
from repairing import assert_gives, repair

import lar

from support import parse

SHAPE = "float[n,3,4]"


def layers(opset):
    """Nodes that make {y} of {a} and {b}, as this opset spells them."""

    def with_axes(op_type, since, source, more=""):
        if opset < since:
            return f"{op_type}<axes=[1]{more and ', ' + more}>({source})"
        return f"{op_type}{more and f'<{more}>'}({source}, one)"

    return [
        "{y} = Tanh({a})",
        "{y} = Sub({a}, {b})",
        "{y} = MatMul({a}, w)",
        "{y} = LeakyRelu<alpha=2.0>({a})",
        "{y} = Softmax<axis=1>({a})",
        "{y} = Softmax<axis=2>({a})",
        "{y} = Clip<min=-0.5>({a})" if opset < 11 else "{y} = Clip({a}, low)",
        "{y}m = " + with_axes("ReduceMean", 18, "{a}") + "  {y} = Add({b}, {y}m)",
        "{y}u = "
        + with_axes("Unsqueeze", 13, "{a}")
        + "  {y} = "
        + with_axes("ReduceSum", 13, "{y}u", "keepdims=0"),
        """{y} = If(c) <then_branch = {y}t () => (float[n,3,4] {y}p) {{ {y}n = Neg({a})  {y}p = Mul({y}n, {b}) }},
                        else_branch = {y}e () => (float[n,3,4] {y}q) {{ {y}q = Abs({a}) }}>""",
    ]


def sound_graph(rng):
    opset, names, lines = rng.choice([9, 11, 13, 18]), ["x"], []
    for index in range(rng.randint(3, 6)):
        lines.append(rng.choice(layers(opset)).format(y=f"t{index}", a=names[-1], b=rng.choice(names)))
        names.append(f"t{index}")
    weights = np.random.default_rng(0).standard_normal((4, 4))
    body = f"g ({SHAPE} x) => ({SHAPE} {names[-1]}) {{ {'  '.join(lines)} }}"
    constants = {"w": weights.astype("f"), "one": np.array([1]), "low": np.float32(-0.5), "c": np.array(True)}
    model = parse(body, opset=opset, ir=7, **constants)
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
    return model


def graphs_of(model):
    return [model.graph, *(a.g for node in model.graph.node for a in node.attribute if a.HasField("g"))]


def future_version(model, rng):
    model.ir_version = rng.choice([3, 50])


def other_opset(model, rng):
    """A number that is changed by hand can be noticed only if some node does not fit it."""
    changed = copy.deepcopy(model)
    changed.opset_import[0].version = rng.choice([9, 11, 13, 18, 21])
    try:
        onnx.checker.check_model(changed)
    except onnx.checker.ValidationError:
        model.CopyFrom(changed)


def no_import(model, rng):
    del model.opset_import[:]


def shuffled(model, rng):
    graph = rng.choice(graphs_of(model))
    nodes = rng.sample([copy.deepcopy(node) for node in graph.node], len(graph.node))
    del graph.node[:]
    graph.node.extend(nodes)


def clashing_tensors(model, rng):
    inner = [node.output[0] for node in model.graph.node if node.output[0] != model.graph.output[0].name]
    old, new = rng.sample(inner, 2)
    for node in (node for graph in graphs_of(model) for node in graph.node):
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]


def clashing_nodes(model, rng):
    rng.choice(model.graph.node).name = rng.choice(model.graph.node).name


def stale_shape(model, rng):
    graph, dims = rng.choice(graphs_of(model)), rng.choice([[7, 7], ["n", 3, 9], [1, 3, 4]])
    graph.value_info.append(helper.make_tensor_value_info(rng.choice(graph.node).output[0], 1, dims))


def wrong_output(model, rng):
    port = rng.choice(graphs_of(model)).output[0]
    port.CopyFrom(helper.make_tensor_value_info(port.name, 1, rng.choice([["n", 12], ["n", 5, 4], None])))


def dead_node(model, rng):
    rng.choice(graphs_of(model)).node.append(helper.make_node("Add", ["x", "gone"], ["idle"]))


def odd_attribute(model, rng):
    rng.choice(model.graph.node).attribute.append(helper.make_attribute("origin", "editor"))


def repeated_weight(model, rng):
    model.graph.initializer.append(rng.choice(model.graph.initializer))


DAMAGES = [other_opset, clashing_tensors, future_version, no_import, shuffled, clashing_nodes, stale_shape]
DAMAGES += [wrong_output, dead_node, odd_attribute, repeated_weight]
OPEN_TO_DOUBT = {other_opset, clashing_tensors, no_import}


def is_repaired(seed):
    rng = random.Random(seed)
    broken = copy.deepcopy(twin := sound_graph(rng))
    damages = sorted(rng.sample(DAMAGES, rng.randint(2, 5)), key=DAMAGES.index)
    for damage in damages:
        damage(broken, rng)
    try:
        repair(broken)
    except lar.ModelError as error:
        assert OPEN_TO_DOUBT.intersection(damages), (seed, str(error))
        return False
    assert_gives(twin)
    return True


@pytest.mark.parametrize("seeds", [range(24), pytest.param(range(24, 200), marks=pytest.mark.slow)])
def test_the_first_numbers_come_back_or_nothing(seeds):
    assert sum(map(is_repaired, seeds)) > len(seeds) / 2
