"""The nodes that training adds to a graph, under names that say what they are for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from lar import GraphModel
from lar.graph import PHASE, SERVES, Builder, Node, Operand, Ref
from lar.tensors import DTYPES, Array
from lar_plugins.transform.train.settings import MODE_FLAG

# Arithmetic on sizes is done at once where they are known, which keeps a static graph free of it.
_FOLDS: Mapping[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda a, b: np.sign(a) * np.sign(b) * (abs(a) // abs(b)),
    "Neg": np.negative,
    "Max": np.maximum,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda data, indices, axis=0: np.take(data, indices, axis),
    "ReduceProd": lambda data, keepdims=1: np.prod(data, keepdims=bool(keepdims)),
}


class Tape:
    """Call `begin` for each group of nodes, and `commit` at the end."""

    def __init__(self, model: GraphModel) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        """The graph's new inputs. One that is named like a weight takes the weight's place."""
        self.outputs: list[onnx.ValueInfoProto] = []
        self.ranks: list[onnx.ValueInfoProto] = []
        """Declarations of the tensors whose rank the engine could not infer.

        It takes a slice of such a shape for empty.
        """
        self._model, graph = model, model.graph
        self._tensor_names, self._node_names = set(graph.tensors), {node.key for node in graph.nodes}
        self._nodes: list[tuple[onnx.NodeProto, Any, str | None]] = []
        self._constants: dict[tuple[str, tuple[int, ...], bytes], Ref] = {}
        self._known: dict[str, Array] = {}
        self._renames: dict[str, str] = {}
        self._fresh: set[str] = set()
        """The group's results that have no name of their own yet."""

    def begin(self, prefix: str, phase: str, serves: Node | None = None) -> None:
        self._prefix, self._phase, self._serves = prefix, phase, serves.key if serves else None
        self._fresh.clear()

    def __call__(self, op_type: str, *inputs: Operand, **attributes: Any) -> Ref:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def several(self, count: int, op_type: str, *inputs: Operand, **attributes: Any) -> list[Ref]:
        data = inputs[1:] if op_type == "Where" else inputs
        dtype = next((x.dtype for x in data if isinstance(x, Ref)), "int64")
        refs = [self._operand(x, dtype) for x in inputs]
        if op_type in _FOLDS and all(ref.dtype == "int64" and ref.name in self._known for ref in refs):
            values = (self._known[ref.name] for ref in refs)
            return [self.constant(_FOLDS[op_type](*values, **attributes), "int64")]
        domain, _, op_type = op_type.rpartition(".")
        name = _claim(f"{self._prefix}/{op_type}", self._node_names)
        outputs = [self.claim(f"{name}_output_{number}") for number in range(count)]
        node = onnx.helper.make_node(op_type, [ref.name for ref in refs], outputs, name, **attributes)
        node.domain = domain
        self._nodes.append((node, self._phase, self._serves))
        self._fresh.update(outputs)
        dtype = DTYPES[attributes["to"]].name if op_type == "Cast" else Builder.result_dtype(op_type, dtype)
        return [Ref(output, dtype) for output in outputs]

    def constant(self, values: Any, dtype: str) -> Ref:
        with np.errstate(over="ignore"):
            array = np.asarray(values, DTYPES[dtype].numpy)
        identity = (dtype, array.shape, array.tobytes())
        if identity not in self._constants:
            self._constants[identity] = ref = Ref(self.claim(f"{self._prefix}/constant"), dtype)
            self._known[ref.name] = array
        return self._constants[identity]

    def cast(self, value: Ref, dtype: str) -> Ref:
        return value if value.dtype == dtype else self("Cast", value, to=DTYPES[dtype].code)

    def known(self, value: Ref) -> Array | None:
        return self._known.get(value.name)

    def claim(self, wanted: str) -> str:
        """Return a name that no tensor has yet."""
        return _claim(wanted, self._tensor_names)

    def own(self, value: Ref) -> Ref:
        """Return the value as a result of this group that nothing else lays claim to, ready for `name`."""
        if value.name not in self._fresh:
            value = self("Identity", value)
        self._fresh.remove(value.name)
        return value

    def name(self, value: Ref, wanted: str) -> str:
        """Give a value from `own` its name in the graph. The Ref stays good."""
        self._renames[value.name] = self.claim(wanted)
        return self._renames[value.name]

    def give(self, value: Ref, wanted: str, dims: Sequence[int]) -> str:
        """Make it an output of the graph, and return its name."""
        name = self.name(self.own(value), wanted)
        self.outputs.append(declare(name, value.dtype, dims))
        return name

    def mark(self) -> int:
        return len(self._nodes)

    def sources(self, results: Iterable[Ref], since: int) -> set[str]:
        """Return the names of all that the results are made of, back to a `mark`."""
        needed = {ref.name for ref in results}
        for node, _, _ in reversed(self._nodes[since:]):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
        return needed

    def commit(self) -> None:
        """Add to the model those nodes that the outputs need."""
        for node, _, _ in self._nodes:
            for names in (node.input, node.output):
                names[:] = [self._renames.get(name, name) for name in names]
        needed = self.sources((Ref(info.name, "") for info in self.outputs), 0)
        kept = [entry for entry in self._nodes if not needed.isdisjoint(entry[0].output)]
        with self._model.edit(MODE_FLAG) as proto:
            main, taken = proto.graph, {info.name for info in self.inputs}
            parts: list[Any] = [main.initializer, main.input, main.value_info]
            for part in parts:
                for index in reversed([index for index, entry in enumerate(part) if entry.name in taken]):
                    del part[index]
            main.input.extend(self.inputs)
            main.output.extend(self.outputs)
            declared = {info.name: info for info in (*main.value_info, *main.input, *main.output)}
            for info in self.ranks:
                (declared.get(info.name) or main.value_info.add()).CopyFrom(info)
            main.node.extend(node for node, _, _ in kept)
            main.initializer.extend(
                onnx.numpy_helper.from_array(array, name)
                for name, array in self._known.items()
                if name in needed
            )
            for domain in {node.domain for node, _, _ in kept} - {o.domain for o in proto.opset_import}:
                proto.opset_import.add(domain=domain, version=1)
        nodes = {node.key: node for node in self._model.graph.main.nodes}
        for node, phase, serves in kept:
            nodes[node.name].meta[PHASE] = phase
            nodes[node.name].meta[SERVES] = nodes[serves] if serves else None

    def _operand(self, value: Operand, dtype: str) -> Ref:
        if isinstance(value, Ref):
            return value
        return self.constant(value, "int64" if isinstance(value, list) else dtype)


def _claim(wanted: str, taken: set[str]) -> str:
    name, number = wanted, 0
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name


def declare(name: str, dtype: str, dims: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, DTYPES[dtype].code, dims)
