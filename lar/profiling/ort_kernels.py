"""Reading the graph in an .ort file, through the flatbuffer classes that onnxruntime ships."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lar.engine import read_ort_model
from lar.profiling.kernels import ATTRIBUTES, Kernel, Operand

# From its schema's AttributeType.
_INT, _STRING = 2, 3


def graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in items(graph, "Nodes"):
        for attribute in items(node, "Attributes"):
            if body := attribute.G():
                yield from graphs(body)


def items(table: Any, vector: str) -> Iterator[Any]:
    return map(getattr(table, vector), range(getattr(table, f"{vector}Length")()))


def decoded(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def read_kernels(path: Path) -> dict[str, Kernel]:
    """Return the kernels by the names that a profile gives them.

    Two different kernels that share a name are both left out.
    """
    scopes = list(graphs(read_ort_model(path).Graph()))
    stored: dict[bytes, Operand] = {b"": None}
    stored |= {t.Name(): tuple(items(t, "Dims")) for graph in scopes for t in items(graph, "Initializers")}
    found: dict[str, Kernel | None] = {}
    for node in (node for graph in scopes for node in items(graph, "Nodes")):
        name = decoded(node.Name()) or f"{decoded(node.OpType())}_{node.Index()}"
        attributes = {decoded(attribute.Name()): attribute for attribute in items(node, "Attributes")}
        kernel = Kernel(
            decoded(node.Domain()),
            [stored.get(key, "computed") for key in items(node, "Inputs")],
            {key: _value(attribute) for key, attribute in attributes.items() if key in ATTRIBUTES},
        )
        found[name] = kernel if found.get(name, kernel) == kernel else None
    return {name: kernel for name, kernel in found.items() if kernel}


def _value(attribute: Any) -> Any:
    if attribute.Type() in (_INT, _STRING):
        return attribute.I() if attribute.Type() == _INT else attribute.S()
    return list(items(attribute, "Ints"))
