"""Editing a model as onnx-ir holds it, without changing what it declares."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from lar.experiment.drafts import numbered
from lar.graph.inference import infer_types
from lar.graph.normalize import all_graphs, model_tensors
from lar.onnxfile.skeleton import MIN_BYTES
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import Array


class Change(NamedTuple):
    """One place that a remedy has changed."""

    nodes: Sequence[str] = ()
    """The names of the nodes that it has replaced or altered."""
    detail: str = ""
    """What is particular to this place, if the remedy's sentences do not say enough."""


class NewerOpsetNeeded(Exception):
    def __init__(self, opset: int) -> None:
        self.opset = opset


class Operators:
    """Makes nodes: `op.Conv(x, weight, pads=[1, 1])`. Call it only once the change is certain.

    An input that is an array becomes a weight. `_domain` names a domain, and `_outputs` asks for several.
    """

    def __init__(self, store: Callable[[Array], ir.Value]) -> None:
        self._store = store

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        def make(*inputs: Any, _domain: str = "", _outputs: int = 1, **attributes: Any) -> Any:
            values = [v if v is None or isinstance(v, ir.Value) else self._store(v) for v in inputs]
            node = ir.node(op_type, values, attributes, domain=_domain, num_outputs=_outputs)
            return node.outputs[0] if _outputs == 1 else node.outputs

        return make


class Editor:
    """A model in onnx-ir, with inferred types and shapes, and the means to replace its values.

    The shapes follow from the inputs alone, as a file's annotations may hold for one size only. A weight
    that is also an input has no `const_value`, as the user may feed it.
    """

    def __init__(self, working_copy: WorkingCopy, *, may_convert: bool = False) -> None:
        self.working_copy, self._may_convert = working_copy, may_convert
        self.model = ir.serde.deserialize_model(_with_inferred_shapes(working_copy))
        self.op = Operators(self.store)
        graph = self.model.graph
        listed = [value for value in graph.inputs if value.is_initializer()]
        if self.model.ir_version < 4:  # Until then every weight had to be listed, and none could be fed.
            self.model.ir_version, listed = 4, []
            graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
        self._defaults = {value: value.const_value for value in listed}
        for value in listed:
            del graph.initializers[value.name or ""]
            value.const_value = None
        self._names = {value.name for scope in self._graphs() for value in _values_of(scope)}
        self._node_names = {node.name for node in self.nodes()}
        for scope in self._graphs():
            for index, node in enumerate(scope):
                node.name = node.name or _fresh(f"{node.op_type}_{index}", self._node_names)
                if node.op_type == "Constant" and "sparse_value" not in node.attributes:
                    with suppress(ValueError):  # It refers to an attribute of its function.
                        node.outputs[0].const_value = ir.convenience.get_const_tensor(node.outputs[0], True)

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
        for node in [node for scope in self._graphs() for node in scope]:
            if (
                node.graph is not None
                and node.name not in self.working_copy.spared
                and (not op_types or (node.op_type in op_types and not node.domain))
            ):
                yield node

    def constant(self, value: ir.Value | None) -> Array | None:
        """Return the values of a weight or a constant, which are not to be changed, or else None."""
        return None if value is None or value.const_value is None else value.const_value.numpy()

    def only_reader(self, value: ir.Value) -> ir.Node | None:
        """Return the one node that reads a value, if that is in the same graph and the value is no output."""
        readers = value.consumers()
        is_private = len(readers) == 1 and not value.is_graph_output() and readers[0].graph is value.graph
        return readers[0] if is_private else None

    def store(self, values: Array, name: str = "weight") -> ir.Value:
        """Return a new weight. It joins a graph with the first replacement that reads it."""
        name = _fresh(name, self._names)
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
        if old.is_graph_output():
            place.graph.outputs[:] = [new if value is old else value for value in place.graph.outputs]
        if is_fresh:
            new.type, new.shape = old.type or new.type, old.shape or new.shape
            new.name, old.name = old.name, new.name
        removed = self._remove_unused(place)
        return Change([node.name or "" for node in removed or [place] if node.op_type != "Constant"], detail)

    def to_proto(self) -> onnx.ModelProto:
        """Return the edited model, with the annotations of the file for the values that are still there."""
        for value, tensor in self._defaults.items():
            value.const_value = tensor
            self.model.graph.register_initializer(value)
        self.model.graph.sort()
        proto, written = ir.serde.serialize_model(self.model), self.working_copy.proto
        _restore_annotations(proto, written)
        for stored in model_tensors(proto):
            if len(stored.raw_data) >= MIN_BYTES:
                stored.CopyFrom(self.working_copy.store.take(stored))
        return proto

    def _graphs(self) -> Iterator[ir.Graph]:
        yield from self.model.graphs()
        for function in self.model.functions.values():
            yield function.graph
            yield from function.subgraphs()

    def _attach(self, value: ir.Value, place: ir.Node) -> list[ir.Node]:
        """Put the new nodes and weights behind a value into the graph, and return the nodes."""
        graph, node = place.graph, value.producer()
        assert graph is not None
        if node is None and value.graph is None:
            if not any(graph is function.graph for function in self.model.functions.values()):
                graph.register_initializer(value)
                return []
            node = ir.node("Constant", [], {"value": value.const_value}, outputs=[value])
        if node is None or node.graph is not None:
            return []
        added = [each for source in node.inputs if source for each in self._attach(source, place)]
        node.name = _fresh(f"{place.name}/{node.op_type}", self._node_names)
        node.metadata_props.update(place.metadata_props)
        for output in node.outputs:
            output.name = output.name or _fresh(f"{node.name}_output", self._names)
        self.model.opset_imports.setdefault(node.domain, 1)
        graph.insert_before(place, node)
        return [*added, node]

    def _remove_unused(self, last: ir.Node) -> list[ir.Node]:
        """Remove a node if nothing reads it, with all that only it needs. Return the nodes, first to last."""
        removed, waiting = [], [last]
        while waiting:
            node = waiting.pop()
            if node.graph is None or any(out.uses() or out.is_graph_output() for out in node.outputs):
                continue
            sources = [value for value in node.inputs if value is not None]
            node.graph.remove(node, safe=True)
            removed.append(node)
            for value in sources:
                if maker := value.producer():
                    waiting.append(maker)
                elif value.graph is not None and value.is_initializer() and _is_unused(value):
                    del value.graph.initializers[value.name or ""]
        return removed[::-1]


def _is_unused(value: ir.Value) -> bool:
    return not (value.uses() or value.is_graph_output() or value.is_graph_input())


def _fresh(name: str, taken: set[str | None]) -> str:
    taken.add(name := next(each for each in numbered(name) if each not in taken))
    return name


def _values_of(graph: ir.Graph) -> Sequence[ir.Value]:
    return [*graph.inputs, *graph.initializers.values(), *(out for node in graph for out in node.outputs)]


def _with_inferred_shapes(model: WorkingCopy) -> onnx.ModelProto:
    proto = copy.deepcopy(model.proto)
    for graph in all_graphs(proto.graph):
        for info in (*graph.value_info, *graph.output):
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    if any(node.domain for graph in all_graphs(proto.graph) for node in graph.node):
        types = infer_types(proto, model.engine)  # onnx knows no type after another domain's operator.
        for graph in all_graphs(proto.graph):
            known = {info.name for info in (*graph.value_info, *graph.output)}
            for name in (name for node in graph.node for name in node.output if name not in known):
                if (port := types.get(name)) and port.dtype and not port.containers:
                    graph.value_info.append(onnx.helper.make_tensor_value_info(name, port.dtype.code, None))
    return proto


def _restore_annotations(edited: onnx.ModelProto, written: onnx.ModelProto) -> None:
    """Replace what inference has found by what the file says."""
    graphs = list(all_graphs(written.graph))
    ports = {(graph.name, info.name): info for graph in graphs for info in (*graph.input, *graph.output)}
    notes = {(graph.name, info.name): info for graph in graphs for info in graph.value_info}
    for graph in all_graphs(edited.graph):
        for info in (*graph.input, *graph.output):
            info.CopyFrom(ports.get((graph.name, info.name), info))
        names = [name for node in graph.node for name in node.output]
        del graph.value_info[:]
        graph.value_info.extend(notes[graph.name, name] for name in names if (graph.name, name) in notes)
