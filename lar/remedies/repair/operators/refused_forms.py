"""Nodes that are valid ONNX, in a form that the engine's kernels do not take."""

import numpy as np

from lar.onnxfile.wiring import RECURRENT
from lar.remedies.opsets.draft import NodeDraft
from lar.remedies.repair.node_repair import NodeRepair

_SWAP = [1, 0, 2]


class RecurrentForms(NodeRepair):
    name = "recurrent-form"
    cause = "A recurrent node has its batch first or lacks hidden_size, and the engine takes neither."
    cure = "It has its steps first, between Transposes, and the size that its weights have."
    order = 43
    is_for_invalid = True
    op_types = RECURRENT

    def mend(self, draft: NodeDraft) -> str | None:
        node, faults, size = draft.node, [], (draft.dims(2) or [None])[-1]
        if isinstance(size, int) and not draft.get("hidden_size"):
            draft.set(hidden_size=size)
            faults.append("no hidden_size")
        if draft.pop("layout"):
            for index, name in enumerate(node.input):
                if name and index in (0, 5, 6):  # The data and the first states.
                    node.input[index] = draft.add("Transpose", name, perm=_SWAP)
            for index in (index for index, name in enumerate(node.output) if name):
                draft.follow_with("Transpose", result=index, perm=_SWAP if index else [2, 0, 1, 3])
            faults.append("layout=1")
        return f"had {' and '.join(faults)}" if faults else None


class WidePoolPads(NodeRepair):
    name = "wide-pool-pads"
    cause = "A pooling node has pads as wide as its kernel, which the engine does not take."
    cure = "A Pad before it adds them."
    order = 43
    is_for_invalid = True
    op_types = ("AveragePool", "MaxPool")

    def mend(self, draft: NodeDraft) -> str | None:
        node, pads, kernel = draft.node, draft.get("pads", []), draft.get("kernel_shape", [])
        if all(pad < size for pad, size in zip(pads, kernel * 2, strict=False)):
            return None
        # Only a dilated window is sure to reach the data, and a mean must count the pads.
        spans = [(size - 1) * step for size, step in zip(kernel, draft.get("dilations", []), strict=False)]
        reaches = bool(spans) and all(pad <= span for pad, span in zip(pads, spans * 2, strict=False))
        is_max = node.op_type == "MaxPool" and reaches and draft.dtype(0).kind == "f"
        if draft.get("ceil_mode") or any(node.output[1:]) or not (is_max or draft.get("count_include_pad")):
            return None
        widths, value = [0, 0, *pads[: len(kernel)], 0, 0, *pads[len(kernel) :]], -np.inf if is_max else 0.0
        if draft.target < 11:
            node.input[0] = draft.add("Pad", node.input[0], pads=widths, value=value)
        else:
            node.input[0] = draft.add("Pad", node.input[0], draft.constant(widths), draft.like_input(value))
        return f"had the pads {draft.pop('pads')}"


class DilatedSamePadding(NodeRepair):
    name = "dilated-auto-pad"
    cause = "A dilated Conv leaves its pads to auto_pad, on which every run fails."
    cure = "It states the pads."
    order = 43
    op_types = ("Conv",)

    def mend(self, draft: NodeDraft) -> str | None:
        mode, dilations = draft.get("auto_pad", b""), draft.get("dilations", [])
        kernel, strides = (draft.dims(1) or [])[2:], draft.get("strides", [1] * len(dilations))
        if not mode.startswith(b"SAME") or set(dilations) <= {1} or len(kernel) != len(dilations):
            return None
        totals, sizes = [], (draft.dims(0) or [])[2:] or [None] * len(kernel)
        for size, width, stride, dilation in zip(sizes, kernel, strides, dilations, strict=False):
            size = 1 if stride == 1 else size
            if not (isinstance(size, int) and isinstance(width, int)):
                return None
            totals.append(max(0, (width - 1) * dilation - (size - 1) % stride))
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        draft.set(pads=less + more if mode == b"SAME_UPPER" else more + less)
        return f"had {draft.pop('auto_pad').decode()}"
