"""Converting the nodes of one graph or function, each from an opset of its own."""

from collections.abc import Sequence

import onnx
import onnx.version_converter

from lar.graph.names import FreshNames
from lar.graph.protos import INFERENCE_ERRORS
from lar.remedies.opsets.draft import Inconvertible, NodeDraft
from lar.remedies.opsets.fit import NEW_MEANINGS, fits, form_of, is_retired, newest_known, was_ever_standard
from lar.remedies.opsets.spelled_out import FORMULAS, function_body
from lar.remedies.opsets.steps import MOVED, STEPS, to_attribute, to_input
from lar.remedies.tools.scopes import BodyScope, replace_all, scopes


def convert_body(
    scope: BodyScope, sources: Sequence[int], target: int, names: FreshNames, *, may_spell_out: bool = True
) -> None:
    """Bring each node from its source opset into the target. Convert the subgraphs first."""
    body, result, has_changed = scope.body, [], False
    for node, source in zip(body.node, sources, strict=True):
        new = _convert(node, source, target, scope, names, may_spell_out)
        result += new
        has_changed |= len(new) > 1 or new[0] is not node
    if has_changed:
        replace_all(body.node, result)


def _convert(
    node: onnx.NodeProto, source: int, target: int, scope: BodyScope, names: FreshNames, may_spell_out: bool
) -> list[onnx.NodeProto]:
    if node.domain or not was_ever_standard(node):
        return [node]
    source = min(source, newest_known(""))
    old, new = (form_of("", node.op_type, opset) for opset in (source, target))
    if old and new and old.since == new.since:
        return [node]
    if not (old or is_retired(node)):  # The engine had it before the standard did, as LayerNormalization.
        if node.op_type != "MeanVarianceNormalization" or not new:
            return [node]
        raise NodeDraft(node, target, scope, names).refusal("the standard's operator is another")
    draft = NodeDraft(node, target, scope, names)
    if source <= target:
        _raise(draft, source)
    else:
        try:
            _lower(draft, source)
        except Inconvertible:
            if not (may_spell_out and (other := _spell_out(NodeDraft(node, target, scope, names), source))):
                raise
            return other
    return [node] if draft.nodes == [node] else draft.nodes


def _raise(draft: NodeDraft, source: int) -> None:
    for opset in range(source + 1, draft.target + 1):
        for moved in MOVED.get((draft.node.op_type, opset), ()):
            to_input(draft, moved)
        if step := STEPS.get((draft.node.op_type, opset)):
            step(draft)
    if draft.target >= 6:
        draft.pop("consumed_inputs")
    form = form_of("", draft.node.op_type, draft.target)
    if form and form.is_deprecated:
        raise draft.refusal("the operator is deprecated there")


def _lower(draft: NodeDraft, source: int) -> None:
    op_type = draft.node.op_type
    old, new = (form_of("", op_type, opset) for opset in (source, draft.target))
    if not (old and new):
        raise draft.refusal("the operator is newer")
    if draft.target < NEW_MEANINGS.get(op_type, 0) <= source and not _is_along_last_axis(draft):
        raise draft.refusal("the operator means something else there")
    for opset in range(source, draft.target, -1):
        for moved in reversed(MOVED.get((op_type, opset), ())):
            to_attribute(draft, moved)
    for name in {attribute.name for attribute in draft.node.attribute} & old.attributes.keys():
        default = old.attributes[name].default_value
        is_newer = name not in new.attributes and default.type
        if is_newer and draft.get(name) == onnx.helper.get_attribute_value(default):
            draft.pop(name)
    while draft.node.input and not draft.node.input[-1] and len(draft.node.input) not in new.inputs:
        del draft.node.input[-1]
    if not fits(draft.node, draft.target, draft.scope):
        raise draft.refusal("it has an attribute, an input or a type that is newer")


def _is_along_last_axis(draft: NodeDraft) -> bool:
    """Return whether it is a kind of softmax that means the same in every opset, and make it say so."""
    if not draft.node.op_type.endswith("max"):
        return False
    axis = draft.get("axis", -1)
    draft.set(axis=axis)
    return draft.target >= 11 and axis in (-1, (draft.scope.rank(draft.node.input[0]) or 0) - 1)


def _spell_out(draft: NodeDraft, source: int) -> list[onnx.NodeProto] | None:
    """Return other nodes for one that the target lacks: by a formula, by its definition, or from onnx."""
    if formula := FORMULAS.get(draft.node.op_type):
        formula(draft)
        return draft.nodes
    if not (found := function_body(draft, source)):
        return _from_onnx(draft, source)
    nodes, opset = found
    scope = _with_types_of(nodes, opset, draft.scope)
    return [new for node in nodes for new in _convert(node, opset, draft.target, scope, draft.names, True)]


def _alone(nodes: Sequence[onnx.NodeProto], opset: int, scope: BodyScope) -> onnx.ModelProto:
    """Return a model of some nodes of a scope."""
    made = {name for node in nodes for name in node.output}
    needed = dict.fromkeys(name for node in nodes for name in node.input if name and name not in made)
    inputs = [onnx.ValueInfoProto(name=name, type=scope.types.get(name)) for name in needed]
    outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output if name]
    graph = onnx.helper.make_graph(nodes, "part", inputs, outputs)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)])


def _with_types_of(nodes: Sequence[onnx.NodeProto], opset: int, scope: BodyScope) -> BodyScope:
    own = scopes(_alone(nodes, opset, scope))[-1]
    return BodyScope(scope.body, scope.types.new_child(own.types), scope.constants.new_child(own.constants))


def _from_onnx(draft: NodeDraft, source: int) -> list[onnx.NodeProto] | None:
    node = draft.original
    try:
        graph = onnx.version_converter.convert_version(
            _alone([node], source, draft.scope), draft.target
        ).graph
    except (RuntimeError, onnx.version_converter.ConvertError, *INFERENCE_ERRORS):
        return None
    names = {name: name for name in ("", *node.input, *node.output)}
    for new in graph.node:
        names |= {name: draft.names(f"{node.output[0]}_{name}") for name in new.output if name not in names}
        new.input[:], new.output[:] = (
            [names.get(name, name) for name in each] for each in (new.input, new.output)
        )
    # It hands back a node that it has no rule for, whether or not that is valid.
    is_valid = all(fits(new, draft.target, draft.scope) for new in graph.node)
    return list(graph.node) if is_valid and len(graph.node) > 1 and not graph.initializer else None
