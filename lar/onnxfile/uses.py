"""Following inputs to the operators that give them a meaning, so that valid values can be generated."""

from collections import defaultdict
from collections.abc import Collection

from lar.onnxfile.facts import Use
from lar.onnxfile.outline import WireNode, main_graph, read_port, walk
from lar.tensors import Dim
from lar.wire import AttributeField, FunctionField, GraphField, Message, ModelField, TensorField

# The values of the first input come out again, some or all of them.
KEEPS_VALUES = frozenset({
    "Abs", "Cast", "CastLike", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND",
    "Identity", "ReduceMax", "ReduceMin", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose",
    "Unsqueeze",
})  # fmt: skip
SHIFTS_VALUES = frozenset(("Add", "Sub", "Mul", "Neg", "CumSum", "Clip", "Min", "Max", "Where", "Pad"))
KEEPS_SHAPE = frozenset(("Cast", "DequantizeLinear", "Identity"))
# For each operator and index input: the input that is indexed.
TABLES = {
    ("Gather", 1): 0,
    ("GatherElements", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("ScatterElements", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
}


def find_uses(model: Message, inputs: Collection[str]) -> dict[str, list[Use]]:
    """Names that recur in different scopes are taken as one, which can only narrow the values."""
    consumers: defaultdict[str, list[tuple[WireNode, int]]] = defaultdict(list)
    ports = map(read_port, main_graph(model).children(GraphField.INPUT))
    shapes: dict[str, tuple[Dim, ...] | None] = {port.name: port.shape for port in ports}
    for part in walk(model):
        if not isinstance(part, WireNode):
            shapes[part.text(TensorField.NAME)] = tuple(part.integers(TensorField.DIMS))
            continue
        names = part.inputs
        for position, name in enumerate(names):
            consumers[name].append((part, position))
        if constant := part.constant:
            shapes.update(dict.fromkeys(part.outputs, tuple(constant.integers(TensorField.DIMS))))
        elif part.op_type in KEEPS_SHAPE and names and names[0] in shapes:
            shapes.update(dict.fromkeys(part.outputs, shapes[names[0]]))
    formals = {
        function.text(FunctionField.NAME): function.texts(FunctionField.INPUT)
        for function in model.children(ModelField.FUNCTIONS)
    }

    def follow(start: str) -> list[Use]:
        uses, pending = [], [(start, True)]
        seen = set(pending)
        while pending:
            name, unchanged = pending.pop()
            for node, position in consumers[name]:
                if node.op_type in SHIFTS_VALUES:
                    onward = [(output, False) for output in node.outputs]
                elif node.op_type in KEEPS_VALUES and (position == 0 or node.op_type == "Concat"):
                    onward = [(output, unchanged) for output in node.outputs]
                else:
                    inner = formals.get(node.op_type) or _body_inputs(node)
                    onward = [(formal, unchanged) for formal in inner[position : position + 1]]
                    uses.append(
                        Use(node.op_type, position, _extent(node, position, shapes) if unchanged else None)
                    )
                pending += [step for step in onward if step not in seen]
                seen.update(onward)
        return uses

    return {name: follow(name) for name in inputs}


def _body_inputs(node: WireNode) -> list[str]:
    """What a Loop's or a Scan's inputs are called in its body."""
    attribute = node.attributes.get("body")
    body = attribute and attribute.child(AttributeField.GRAPH)
    return [info.text(1) for info in body.children(GraphField.INPUT)] if body else []


def _extent(node: WireNode, position: int, shapes: dict[str, tuple[Dim, ...] | None]) -> int | None:
    table, inputs = TABLES.get((node.op_type, position)), node.inputs
    shape = shapes.get(inputs[table]) if table is not None and table < len(inputs) else None
    attribute = node.attributes.get("axis") or node.attributes.get("gather_axis")
    axis = (attribute.integer(AttributeField.INT) or 0) if attribute else 0
    size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) else None
