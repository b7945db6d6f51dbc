"""Editing a model as onnx-ir holds it, without changing what it declares."""

import mmap
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, overload

import numpy as np
import onnx
import onnx_ir as ir

from lar.graph.names import FreshNames
from lar.graph.normalize import model_tensors
from lar.onnxfile.skeleton import MIN_BYTES
from lar.remedies.tools.ir_graphs import (
    bodies_of,
    has_references,
    remove_if_unused_weight,
    remove_unused,
    values_of,
)
from lar.remedies.tools.round_trip import RoundTrip
from lar.remedies.working_copy import WorkingCopy
from lar.stash import Key
from lar.tensors import Array

_WITH_BODIES = frozenset({"If", "Loop", "Scan", "SequenceMap"})
_FIRST_NAMES: Key[set[str]] = Key(set)
"""The names that the model's tensors had at first. None of them is ever given to other contents."""
_SPARE: "Key[tuple[bytes, Editor] | None]" = Key(lambda: None)
"""An editor that nothing has changed, after the model that it was made of."""


class Change(NamedTuple):
    """One place that a remedy has changed."""

    nodes: Sequence[str] = ()
    """The names of the nodes that it has replaced or altered."""
    detail: str = ""
    """What is particular to this place, if the remedy's sentences do not say enough."""


class NewerOpsetNeeded(Exception):
    def __init__(self, opset: int) -> None:
        self.opset = opset


class Operator(Protocol):
    """Makes a node of one type, and returns its output, or its outputs if there are several."""

    @overload
    def __call__(self, *inputs: Any, _outputs: int, **attributes: Any) -> Any: ...
    @overload
    def __call__(self, *inputs: Any, **attributes: object) -> ir.Value: ...


class Operators:
    """Makes nodes, as `op.Conv(x, weight, pads=[1, 1])` or `op[op_type](x)`, once a change is certain.

    An input that is an array becomes a weight. `_domain` names a domain, and `_outputs` asks for several.
    """

    def __init__(self, store: Callable[[Array], ir.Value]) -> None:
        self._store, self._made = store, 0

    def __getattr__(self, op_type: str) -> Operator:
        return self[op_type]

    def __getitem__(self, op_type: str) -> Operator:
        return partial(self._make, op_type)

    def _make(
        self, op_type: str, *inputs: Any, _domain: str = "", _outputs: int = 1, **attributes: Any
    ) -> Any:
        self._made += 1
        values = [
            each if each is None or isinstance(each, ir.Value) else self._store(each) for each in inputs
        ]
        while values and values[-1] is None:  # The engine can crash on an empty name at the end.
            values.pop()
        node = ir.node(op_type, values, attributes, domain=_domain, num_outputs=_outputs)
        return node.outputs[0] if _outputs == 1 else node.outputs


class Editor:
    """A model in onnx-ir, with inferred types and shapes, and the means to replace its values.

    The shapes follow from the inputs alone, as a file's annotations may hold for one size only. A weight
    that is also an input has no `const_value`, as the user may feed it.
    """

    def __init__(self, working_copy: WorkingCopy, *, may_convert: bool = False) -> None:
        self.working_copy, self._may_convert = working_copy, may_convert
        self._trip = RoundTrip(working_copy)
        self.model = self._trip.model
        self.op = Operators(self.store)
        self._mapped: dict[str, mmap.mmap] = {}
        graphs = self._graphs()
        names = {value.name or "" for graph, _ in graphs for value in values_of(graph)}
        working_copy.shared[_FIRST_NAMES] = working_copy.shared[_FIRST_NAMES] or names
        self._value_names = FreshNames(names | working_copy.shared[_FIRST_NAMES])
        self._node_names = FreshNames(node.name or "" for _, nodes in graphs for node in nodes)
        for _, nodes in graphs:
            for index, node in enumerate(nodes):
                node.name = node.name or self._node_names(f"{node.op_type}_{index}")
        self._untouched = self._state()

    @staticmethod
    def _borrow(working_copy: WorkingCopy, *, may_convert: bool) -> "Editor":
        """Return the editor that another remedy has left unchanged, as most do, or else a new one."""
        spare, working_copy.shared[_SPARE] = working_copy.shared[_SPARE], None
        if not spare or spare[0] != working_copy.proto.SerializeToString():
            return Editor(working_copy, may_convert=may_convert)
        editor = spare[1]
        editor.working_copy, editor._may_convert = working_copy, may_convert
        return editor

    def _give_back(self) -> None:
        if self._state() == self._untouched:
            self.working_copy.shared[_SPARE] = self.working_copy.proto.SerializeToString(), self

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 0)

    def reaches_opset(self, opset: int) -> bool:
        """Return whether operators of this opset may be used. Ask when a match needs one.

        If the model can be converted to it, the remedy starts again on the converted model.
        """
        if self.opset < opset and self._may_convert:
            raise NewerOpsetNeeded(opset)
        return self.opset >= opset

    def nodes(self, *op_types: str) -> Iterator[ir.Node]:
        """Yield the nodes of all graphs and functions, or those of ONNX's operators with these types.

        The caller may edit meanwhile: it gets no node that was added or removed since.
        """
        spared = self.working_copy.spared
        nodes = [node for _, nodes in self._graphs() for node in nodes]
        if op_types:
            nodes = [node for node in nodes if node.op_type in op_types and not node.domain]
            nodes = [node for node in nodes if not has_references(node)]
        return (node for node in nodes if node.graph is not None and node.name not in spared)

    def constant(self, value: ir.Value | None) -> Array | None:
        """Return the values of a weight or a constant, which are not to be changed, or else None."""
        if value is None or (tensor := value.const_value) is None:
            return None
        if not isinstance(tensor, ir.ExternalTensor) or tensor.dtype.bitwidth < 8 or not tensor.size:
            return tensor.numpy()
        # onnx-ir would keep the file open once for each tensor, and large models have thousands.
        path, offset = str(tensor.path), tensor.offset or 0
        if len(self._mapped.get(path, b"")) < offset + tensor.nbytes:
            with open(path, "rb") as file:
                self._mapped[path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        flat = np.frombuffer(self._mapped[path], tensor.dtype.numpy(), tensor.size, offset)
        return flat.reshape(tensor.shape.numpy())

    def only_reader(self, value: ir.Value) -> ir.Node | None:
        """Return the one node that reads a value, if that is in the same graph and the value is no output."""
        readers = value.consumers()
        is_private = len(readers) == 1 and not value.is_graph_output() and readers[0].graph is value.graph
        return readers[0] if is_private else None

    def store(self, values: Array, name: str = "weight") -> ir.Value:
        """Return a new weight. It joins a graph with the first replacement that reads it."""
        name = self._value_names(name)
        tensor = ir.serde.deserialize_tensor(self.working_copy.store.add(name, np.asarray(values)))
        return ir.val(name, tensor.dtype, list(np.shape(values)), const_value=tensor)

    def replace(self, old: ir.Value, new: ir.Value, detail: str = "") -> Change:
        """Have all readers of a node's result read another value, and remove the nodes that this frees.

        A new value takes the old one's name, so it must have the same contents.
        """
        place = old.producer()
        assert place is not None and place.graph is not None
        is_fresh = (maker := new.producer()) is not None and maker.graph is None
        if old.is_graph_output() and not is_fresh:
            new, is_fresh = self.op.Identity(new), True
        added = self._attach(new, place)
        for reader, index in list(old.uses()):
            if reader not in added:
                reader.replace_input_with(index, new)
                self._make_visible(new, reader)
        if old.is_graph_output():
            place.graph.outputs[:] = [new if value is old else value for value in place.graph.outputs]
        if is_fresh:
            new.type, new.shape = old.type or new.type, new.shape if old.shape is None else old.shape
            new.name, old.name = old.name, new.name
        removed = remove_unused(place, {id(body) for node in added for body in bodies_of(node)})
        _hand_down_names(removed, added)
        return Change([node.name or "" for node in removed or [place] if node.op_type != "Constant"], detail)

    def put_before(self, place: ir.Node, value: ir.Value) -> ir.Value:
        """Put the new nodes behind a value before a node, such as a Loop whose body is to read it."""
        self._attach(value, place)
        return value

    def remove(self, node: ir.Node) -> Change:
        """Remove a node whose results nothing reads, with all that only it needs."""
        return Change([each.name or "" for each in remove_unused(node) if each.op_type != "Constant"])

    def set_input(self, node: ir.Node, index: int, new: ir.Value | Array) -> None:
        """Have one node read another value, and remove what only the old one needed."""
        old = node.inputs[index]
        value = new if isinstance(new, ir.Value) else self.store(new, f"{node.name}/input_{index}")
        self._attach(value, node)
        node.replace_input_with(index, value)
        if old is not None and (maker := old.producer()):
            remove_unused(maker)
        elif old is not None:
            remove_if_unused_weight(old)

    def to_proto(self) -> onnx.ModelProto:
        """Return the edited model, with the annotations of the file for the values that are still there."""
        self._rename_shadows()
        proto = self._trip.to_proto()
        for stored in model_tensors(proto):
            if len(stored.raw_data) >= MIN_BYTES:
                stored.CopyFrom(self.working_copy.store.take(stored))
        return proto

    def _rename_shadows(self) -> None:
        """Rename each value of a subgraph that has the name of an outer one which is now read there."""
        for body in self.model.graph.subgraphs():
            own = {value.name: value for value in values_of(body)}
            for node in body.all_nodes():
                for value in filter(None, node.inputs):
                    shadow = own.get(value.name, value)
                    if shadow is not value and value.graph not in (node.graph, *body.subgraphs()):
                        del own[value.name]
                        shadow.name = self._value_names(shadow.name or "")

    def _graphs(self) -> list[tuple[ir.Graph, list[ir.Node]]]:
        """Return each graph with its nodes. onnx-ir's own walk takes many times as long."""
        graphs, found = [self.model.graph, *(each.graph for each in self.model.functions.values())], []
        for graph in graphs:
            found.append((graph, nodes := list(graph)))
            graphs += (body for n in nodes if n.op_type in _WITH_BODIES or n.domain for body in bodies_of(n))
        return found

    def _state(self) -> list[object]:
        """Return what tells, in a fraction of the time of a new editor, whether this one has been used."""
        nodes = [(node, node.inputs) for _, nodes in self._graphs() for node in nodes]
        return [self.op._made, len(self._value_names), len(self.model.functions), *nodes]

    def _attach(self, result: ir.Value, place: ir.Node) -> set[ir.Node]:
        """Put the new nodes and weights behind a value into the graph, and return the nodes."""
        graph, added, waiting = place.graph, set[ir.Node](), [result]
        assert graph is not None
        function = next((each for each in self.model.functions.values() if each.graph is graph), None)
        while waiting:
            value = waiting[-1]
            if value.producer() is None and value.graph is None:
                if function is None:
                    graph.register_initializer(value)
                else:
                    ir.node("Constant", [], {"value": value.const_value}, outputs=[value])
            if (node := value.producer()) is None or node.graph is not None:
                waiting.pop()
            elif new := [source for source in node.inputs if source is not None and _is_new(source)]:
                waiting += reversed(new)
            else:
                self._insert(node, place)
                added.add(node)
        return added

    def _insert(self, node: ir.Node, place: ir.Node) -> None:
        """Put a node before the one that it stands for, whose name and notes it takes after."""
        assert place.graph is not None
        # A slash would make the old node's name read as a module.
        node.name = self._node_names(f"{place.name}__{node.op_type}")
        node.doc_string = node.doc_string or place.doc_string
        node.metadata_props.update(place.metadata_props)
        for output in node.outputs:
            output.name = output.name or self._value_names(f"{node.name}_output")
        version = self.model.opset_imports.setdefault(node.domain, 1)
        for function in self.model.functions.values():
            if node.domain not in function.opset_imports and place in function.all_nodes():
                function.opset_imports[node.domain] = version
        place.graph.insert_before(place, node)
        for source in filter(None, node.inputs):
            self._make_visible(source, node)

    def _make_visible(self, value: ir.Value, reader: ir.Node) -> None:
        """Move a subgraph's weight to the main graph, if a node of another one has come to read it."""
        home, main = value.graph, self.model.graph
        if home is None or home is main or home is reader.graph or not value.is_initializer():
            return
        if not any(reader.graph is inner for inner in home.subgraphs()):
            del home.initializers[value.name or ""]
            value.name = self._value_names(value.name or "")
            main.register_initializer(value)


def name_as_written(name: str, written: Container[str]) -> str:
    """Return the user's node behind a name, or nothing. What replaces a node is named `NODE__TYPE`."""
    while name and name not in written:
        name = name.rpartition("__")[0]
    return name


def _hand_down_names(removed: Sequence[ir.Node], added: Collection[ir.Node]) -> None:
    """Give a new node the name and the notes of an old one, if each is the only one of its type."""
    old, new = (Counter(node.op_type for node in nodes) for nodes in (removed, added))
    gone = {node.op_type: node for node in removed}
    for node in (node for node in added if old[node.op_type] == new[node.op_type] == 1):
        node.name, node.doc_string = gone[node.op_type].name, gone[node.op_type].doc_string
        node.metadata_props.update(gone[node.op_type].metadata_props)


def _is_new(value: ir.Value) -> bool:
    maker = value.producer()
    return (value if maker is None else maker).graph is None
