"""What an edit has left unconnected."""

from collections.abc import Callable, Collection, Iterator, Sequence

import onnx

from lar import text
from lar.graph.names import FreshNames
from lar.graph.normalize import names_needed, subgraphs
from lar.graph.protos import Body, all_nodes, given_names, graphs, names_in, opset_of, result_names, roots
from lar.remedies.opsets.fit import form_of, was_ever_standard
from lar.remedies.remedy import Change
from lar.remedies.repairing import Repair, Unrepairable
from lar.remedies.tools.scopes import label, replace_all
from lar.remedies.tools.validity import has_operator, load_error, objection
from lar.remedies.working_copy import WorkingCopy


class DeadNodes(Repair):
    name = "dead-nodes"
    cause = "Nodes that lead to no output have a fault, for which the model is refused."
    cure = "They are removed."
    order = 20
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes: list[Change] = []
        for root in roots(model.proto):
            changes += _prune(root, set(), lambda node: _is_refused(node, model))
        return changes


class RefusedDeadNodes(Repair):
    name = "refused-dead-nodes"
    cause = "The model is refused for a node that leads to no output."
    cure = "All such nodes are removed."
    order = 49
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        pruned = model.copy()
        changes = [change for root in roots(pruned.proto) for change in _prune(root, set(), lambda _: True)]
        if not changes or _complaints(pruned) == _complaints(model):
            return []
        model.proto = pruned.proto
        return changes


class IdleDeclarations(Repair):
    name = "idle-declarations"
    cause = "The file has a weight without a name, or an input without a type that nothing reads."
    cure = "It is removed."
    order = 21
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes, main = [], model.proto.graph
        for graph in graphs(model.proto):
            if not all(stored.name for stored in graph.initializer):
                replace_all(graph.initializer, (stored for stored in graph.initializer if stored.name))
                changes.append(Change(detail=f"A weight of {graph.name} had no name."))
        read = set(result_names(main)).union(*map(names_needed, main.node))
        for index, port in reversed(list(enumerate(main.input))):
            if port.name not in read and not port.type.WhichOneof("value"):
                changes.append(Change(detail=f"The input {port.name} had no type."))
                del main.input[index]
        return changes


class EmptyInputs(Repair):
    name = "empty-inputs"
    cause = "A node lists more inputs than its operator has, and the further ones are empty."
    cure = "They are removed."
    order = 20
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes = []
        for node in all_nodes(model.proto):
            form = form_of(node.domain, node.op_type, opset_of(model.proto.opset_import, node.domain))
            if form and node.input[(most := form.inputs[-1]) :] and not any(node.input[most:]):
                del node.input[most:]
                changes.append(Change([label(node)]))
        return changes


class OuterResults(Repair):
    name = "outer-tensor-as-result"
    cause = "A subgraph hands on a tensor of an outer graph as its own output."
    cure = "An Identity now makes that output."
    order = 21
    is_for_invalid = is_formal = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        changes, fresh = [], FreshNames(names_in(model.proto))
        for graph in (graph for graph in graphs(model.proto) if graph is not model.proto.graph):
            own = _defined(graph)
            for port in (port for port in graph.output if port.name not in own):
                changes.append(Change(detail=f"It is {port.name}, in {graph.name}."))
                outer, port.name = port.name, fresh(port.name)
                graph.node.add(op_type="Identity", input=[outer], output=[port.name])
        return changes


class LostTensors(Repair):
    name = "lost-tensors"
    cause = "A node reads a tensor that nothing makes, or an output has none."
    cure = "There is none: lar names the tensor."
    order = 22
    is_for_invalid = True

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        if lost := [words for root in roots(model.proto) for words in _lost(root, set())]:
            others = [f"So it is with {text.count(len(lost) - 1, 'more tensor')}."] if lost[1:] else []
            advice = "A weight, an input or a node was lost in an edit. Undo that, or export the model again."
            raise Unrepairable(lost[0], *others, *_new_names(model.proto.graph), advice)
        if not model.proto.graph.output:
            raise Unrepairable("it declares no outputs", "Declare those that you need, or export it again.")
        return []


def _complaints(model: WorkingCopy) -> tuple[str, list[str]]:
    return str(load_error(model, optimize=False)), objection(model)


def _is_refused(node: onnx.NodeProto, model: WorkingCopy) -> bool:
    return not (was_ever_standard(node) or has_operator(model, node))


def _lost(body: Body, outer: Collection[str]) -> Iterator[str]:
    """Yield words for each tensor that is read and that nothing makes."""
    known = _defined(body).union(outer)
    readers = {name: f"{label(node)} reads" for node in body.node for name in node.input}
    for name, reader in (dict.fromkeys(result_names(body), "it has the output") | readers).items():
        if name not in known:
            yield f"{reader} {name}, which nothing makes"
    for attribute in (attribute for node in body.node for attribute in subgraphs(node)):
        yield from _lost(attribute.g, known)


def _new_names(graph: onnx.GraphProto) -> list[str]:
    """Return a line on what nothing reads. No file tells a renaming from the loss of the nodes between."""
    read = set(result_names(graph)).union(*map(names_needed, graph.node))
    ends = (node.output[0] for node in graph.node if node.output and read.isdisjoint(node.output))
    if idle := [name for name in (*given_names(graph), *ends) if name not in read]:
        return [f"Nothing reads {text.listing(idle)}. If that is the same tensor, give both one name."]
    return []


def _defined(body: Body) -> set[str]:
    return {"", *given_names(body), *(name for node in body.node for name in node.output)}


def _live(body: Body) -> set[int]:
    """Return the positions of the nodes that lead to an output."""
    makers = {name: index for index, node in enumerate(body.node) for name in node.output if name}
    live, waiting = set[int](), result_names(body)
    while waiting:
        if (index := makers.get(waiting.pop())) is not None and index not in live:
            live.add(index)
            waiting += names_needed(body.node[index])
    return live


def _prune(
    body: Body, outer: Collection[str], is_faulty: Callable[[onnx.NodeProto], bool]
) -> Iterator[Change]:
    """Remove the dead nodes of each graph in which one of them is faulty."""
    known, live = _defined(body).union(outer), _live(body)
    for index in live:
        for attribute in subgraphs(body.node[index]):
            yield from _prune(attribute.g, known, is_faulty)
    dead = [node for index, node in enumerate(body.node) if index not in live]
    if any(not (names_needed(node) <= known and any(node.output)) or is_faulty(node) for node in dead):
        yield Change(list(map(label, dead)))
        gone = {name for node in dead for name in node.output}
        replace_all(body.value_info, (info for info in body.value_info if info.name not in gone))
        replace_all(body.node, (body.node[index] for index in sorted(live)))
