"""onnxscript's optimiser."""

from collections.abc import Sequence

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from lar.graph.normalize import subgraphs
from lar.onnxfile.facts import RANDOM_OPS
from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import Remedy
from lar.remedies.working_copy import WorkingCopy

MAX_NODES = 5000
"""It takes about a second for each 1,000."""
RULES = (
    "cast_constant_of_shape_rule",
    "cast_constant_of_shape_without_value_rule",
    "collapse_slice_rule",
    "no_op_cast_rule",
    "no_op_dynamic_scatter_nd_rule",
    "no_op_expand_rule",
    "no_op_static_scatter_nd_rule",
    "one_reshape_matmul_reshape_rule",
    "reshape_reshape_rule",
    "squeeze_reshape_1d_rule",
    "transpose_transpose_rule",
    "two_reshapes_matmul_reshape_rule",
    "unsqueeze_unsqueeze_rule",
)
"""Its rules that are exact and that the engine lacks. One of the others drops the `+ 1e-12` of a divisor."""


class OnnxscriptOptimiser(Remedy):
    name = "onnxscript-optimiser"
    cause = "The graph has steps that onnxscript's optimiser can work out beforehand, merge or drop."
    cure = "Its folding and its exact rules are applied, and equal nodes are merged."
    order = 90  # It moves and renames what other remedies look for.
    names_a_cause = False

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        nodes = model.proto.graph.node
        # Within a subgraph its folding goes wrong, as in a merged decoder.
        if len(nodes) > MAX_NODES or model.spared or model.proto.functions or any(map(subgraphs, nodes)):
            return []
        if any(map(_is_misread, nodes)):
            return []
        from onnxscript import optimizer, rewriter
        from onnxscript.rewriter.rules import common as rules

        editor = Editor(model.copy())
        before = [node.name or "" for node in editor.nodes() if node.op_type != "Constant"]
        exact = [getattr(rules, name) for name in RULES if hasattr(rules, name)]
        for _ in range(2):
            optimizer.fold_constants(editor.model, onnx_shape_inference=True)
            rewriter.rewrite(editor.model, exact)
        for node in editor.nodes("Constant") if editor.opset < 12 else ():  # It writes a later opset's form.
            tensor = ir.convenience.get_const_tensor(node.outputs[0])
            assert tensor is not None
            node.attributes.clear()
            node.attributes.add(ir.AttrTensor("value", tensor))
        common.CommonSubexpressionEliminationPass()(editor.model)
        common.RemoveUnusedNodesPass()(editor.model)
        common.OutputFixPass()(editor.model)
        common.NameFixPass()(editor.model)
        after = [node.name for node in editor.nodes() if node.op_type != "Constant"]
        if len(after) >= len(before):
            return []
        model.proto, kept = editor.to_proto(), set(after)
        return [Change([name for name in before if name not in kept])]


def _is_misread(node: onnx.NodeProto) -> bool:
    """It takes one random draw for a constant, and gets the parts of a sequence wrong."""
    may_train = node.op_type == "Dropout" and any(node.input[2:])
    return may_train or node.op_type in (*RANDOM_OPS, "SplitToSequence")
