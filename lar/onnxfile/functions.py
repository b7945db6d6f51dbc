"""Refusing functions that never end or multiply past the limit, before the engine or lar inlines them."""

from collections.abc import Iterable

from lar.errors import ModelError
from lar.onnxfile.outline import WireNode, main_graph, walk_nodes
from lar.wire import FunctionField, GraphField, Message, ModelField, NodeField

MAX_NODES = 2_000_000
MAX_CALL_DEPTH = 100


def check_functions(model: Message) -> None:
    functions = {
        (f.text(FunctionField.DOMAIN), f.text(FunctionField.NAME), f.text(FunctionField.OVERLOAD)): f
        for f in model.children(ModelField.FUNCTIONS)
    }
    sizes: dict[tuple[str, str, str], int] = {}

    def size(nodes: Iterable[Message], depth: int) -> int:
        if depth > MAX_CALL_DEPTH:
            raise ModelError(f"the model's functions are recursive, or nested over {MAX_CALL_DEPTH} deep")
        total = 0
        for node in (part for part in walk_nodes(iter(nodes)) if isinstance(part, WireNode)):
            called = node.message.text(NodeField.DOMAIN), node.op_type, node.message.text(NodeField.OVERLOAD)
            if called in functions and called not in sizes:
                sizes[called] = size(functions[called].children(FunctionField.NODE), depth + 1)
            total += 1 + sizes.get(called, 0)
        return total

    if functions and size(main_graph(model).children(GraphField.NODE), 0) > MAX_NODES:
        raise ModelError(f"with its functions inlined, the model is over the limit of {MAX_NODES:,} nodes")
