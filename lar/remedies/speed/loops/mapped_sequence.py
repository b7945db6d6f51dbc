"""A SequenceMap over the rows of a tensor."""

import onnx_ir as ir

from lar.remedies.editor import Editor
from lar.remedies.node_remedy import NodeRemedy
from lar.remedies.speed.tools.operands import made_by, operand


class MappedSequence(NodeRemedy):
    name = "mapped-sequence"
    cause = "A tensor is copied into a sequence of rows for a SequenceMap, whose results are stacked again."
    cure = "A Scan reads the rows where they are, which lets other remedies work on all at once."
    order = 11
    op_types = ("ConcatFromSequence",)

    def replacement(self, editor: Editor, node: ir.Node) -> ir.Value | None:
        mapping = operand(node).producer()
        if not (mapping and made_by(operand(node), "SequenceMap") is mapping and len(mapping.outputs) == 1):
            return None
        splits = [split for each in mapping.inputs if (split := made_by(each, "SplitToSequence"))]
        if len(splits) < len(mapping.inputs) or editor.only_reader(mapping.outputs[0]) is not node:
            return None
        if any(any(split.inputs[1:]) or split.attributes.get_int("keepdims", 1) for split in splits):
            return None
        if not node.attributes.get_int("new_axis"):
            return None
        return editor.op.Scan(
            *(operand(split) for split in splits),
            body=mapping.attributes["body"].as_graph(),
            num_scan_inputs=len(splits),
            scan_input_axes=[split.attributes.get_int("axis", 0) for split in splits],
            scan_output_axes=[node.attributes.get_int("axis", 0)],
        )
