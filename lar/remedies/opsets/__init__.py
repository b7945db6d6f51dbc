"""Converting a model to another opset.

Nodes are converted one by one and in place, so that all else stays as the file has it. onnx's converter
rebuilds a model without its functions and notes, and is wrong for some nodes, so it is asked only about a
single node that lar has no rule for.
"""

import copy
from contextlib import suppress

import onnx
import onnx.inliner

from lar.graph import Graph
from lar.graph.names import FreshNames
from lar.graph.protos import INFERENCE_ERRORS, bodies_within, names_in, opset_of, roots
from lar.remedies.opsets.draft import Inconvertible
from lar.remedies.opsets.nodes import convert_body
from lar.remedies.tools.scopes import scopes

__all__ = ["Inconvertible", "converted", "restate", "restated", "with_opset"]

WITH_INFERENCE = 6
"""Before this opset, few operators tell the ranks of their results, which later steps need."""


def converted(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Return a copy of the model in this opset, or raise `Inconvertible`, which is a ModelError."""
    if 0 < opset_of(model.opset_import) < WITH_INFERENCE < opset:
        model = converted(model, WITH_INFERENCE)
    try:
        result = _converted(model, opset)
    except Inconvertible:
        if not model.functions:
            raise
        # Within a function, neither the types nor the attributes are known.
        with suppress(*INFERENCE_ERRORS, RuntimeError):
            if not (inlined := onnx.inliner.inline_local_functions(model)).functions:
                return converted(inlined, opset)
        raise
    if result.ir_version >= 4 and opset > opset_of(model.opset_import):  # Before that, weights are inputs.
        needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)], True)
        result.ir_version = max(result.ir_version, needed)
    return result


def with_opset(graph: Graph, opset: int) -> Graph:
    """Return the graph in at least this opset."""
    return graph if graph.opset >= opset else graph.revised(converted(graph.proto, opset))


def restated(model: onnx.ModelProto, opset: int, domain: str = "") -> onnx.ModelProto:
    """Return a copy that states another opset for the very same nodes."""
    result = copy.deepcopy(model)
    restate(result, opset, domain)
    return result


def restate(model: onnx.ModelProto, opset: int, domain: str = "") -> None:
    """Have the model and its functions state another opset for the very same nodes."""
    if not opset_of(model.opset_import, domain):
        model.opset_import.add(domain=domain, version=opset)
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        for each in imports:
            if opset_of([onnx.helper.make_opsetid(each.domain, 1)], domain):
                each.version = opset


def _converted(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    result, stated = copy.deepcopy(model), opset_of(model.opset_import)
    names, known = FreshNames(names_in(result)), iter(scopes(result))
    for root in roots(result):
        own = opset_of(root.opset_import) if isinstance(root, onnx.FunctionProto) else 0
        for scope in [next(known) for _ in bodies_within(root)]:
            convert_body(scope, [own or stated or opset] * len(scope.body.node), opset, names)
    restate(result, opset)
    return result
