"""Changes that are made alike to both sides of a proof, so that it sees what plain runs would hide."""

import zlib
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lar.graph.normalize import all_graphs, subgraphs
from lar.graph.protos import opset_of
from lar.remedies.tools.scopes import replace_all
from lar.remedies.working_copy import WorkingCopy

SWITCH = "lar:flip:"
"""With an If's name, this names the input that sends it down its other branch."""
_DRAWS = 30_011
_OPSET_OF_RANGE = 11
_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def with_fixed_draws(file: WorkingCopy) -> WorkingCopy:
    """Return a copy whose random operators give the same numbers in each run."""
    copy = file.copy()
    copy.proto = file.graph_proto()
    for graph in all_graphs(copy.proto.graph) if opset_of(copy.proto.opset_import) >= _OPSET_OF_RANGE else ():
        nodes = [new for old in graph.node for new in (_drawn(old) if old.op_type in _RANDOM else [old])]
        replace_all(graph.node, nodes)
    return copy


def with_switches(file: WorkingCopy) -> WorkingCopy:
    """Return a copy in which each If has a `SWITCH`, which is off unless it is fed."""
    copy = file.copy()
    copy.proto = file.graph_proto()
    names = []
    for graph in all_graphs(copy.proto.graph):
        nodes = []
        for node in graph.node:
            if node.op_type == "If":
                names.append(name := SWITCH + node.name)
                nodes.append(helper.make_node("Xor", [node.input[0], name], [f"{name}:condition"]))
                node.input[0] = f"{name}:condition"
            nodes.append(node)
        replace_all(graph.node, nodes)
    for name in names:
        copy.proto.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, []))
        copy.proto.graph.initializer.append(numpy_helper.from_array(np.array(False), name))
    return copy


def changed_branches(before: WorkingCopy, after: WorkingCopy) -> list[list[str]]:
    """Return each If whose contents differ, or the values that only it reads, after the Ifs that it is in."""
    old, new = (dict(_branches(file.graph_proto().graph, ())) for file in (before, after))
    return [list(path) for path, contents in new.items() if old.get(path, contents) != contents]


def _branches(graph: onnx.GraphProto, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], set[bytes]]]:
    hidden = _only_for_branches(graph) if any(node.op_type == "If" for node in graph.node) else []
    for node in graph.node:
        bodies, inner = [each.g for each in subgraphs(node)], path
        if node.op_type == "If":
            inner = (*path, node.name)
            nodes = (each for body in bodies for scope in all_graphs(body) for each in scope.node)
            yield inner, {each.SerializeToString() for each in (*nodes, *hidden) if not subgraphs(each)}
        for body in bodies:
            yield from _branches(body, inner)


def _only_for_branches(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes whose values reach an output only through a branch of an If."""
    shown, hidden = {info.name for info in graph.output}, []
    for node in reversed(graph.node):
        if shown.isdisjoint(node.output):
            hidden.append(node)
        elif node.op_type not in ("Shape", "Size"):
            bodies = [] if node.op_type == "If" else [each.g for each in subgraphs(node)]
            inner = (each for body in bodies for scope in all_graphs(body) for each in scope.node)
            shown.update(name for each in (node, *inner) for name in each.input)
    return hidden


def _drawn(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Return nodes that read a random node's numbers from a table, which the name of its result seeds."""
    (result,), nodes = node.output, list[onnx.NodeProto]()
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    rng = np.random.default_rng(zlib.crc32(result.encode()))
    if "Normal" in node.op_type:
        table = rng.normal(given.get("mean", 0), abs(given.get("scale", 1)), _DRAWS)
    else:
        table = rng.uniform(given.get("low", 0), given.get("high", 1), _DRAWS)

    def add(op_type: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"{result}:{len(nodes)}"], **attributes))  # type: ignore[arg-type]
        return nodes[-1].output[0]

    def constant(values: object, dtype: type = np.int64) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(values, dtype)))

    shape = add("Shape", node.input[0]) if node.input else constant(given["shape"])
    places = add("Range", constant(0), add("ReduceProd", shape, keepdims=0), constant(1))
    drawn = add("Gather", constant(table, np.float32), add("Mod", places, constant(_DRAWS)))
    drawn = add("Reshape", drawn, shape)
    if "dtype" in given or not node.input:
        add("Cast", drawn, to=given.get("dtype", onnx.TensorProto.FLOAT))
    nodes[-1].output[0] = result
    return nodes
