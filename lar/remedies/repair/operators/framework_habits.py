"""Nodes that follow a framework's rules, where ONNX has stricter ones."""

import copy
from collections.abc import Sequence

from lar.graph.protos import all_nodes, bodies_within, result_names
from lar.remedies.opsets.draft import NodeDraft
from lar.remedies.opsets.spelled_out import FORMULAS
from lar.remedies.remedy import Change
from lar.remedies.repair.node_repair import NodeRepair, Rule, redraft
from lar.remedies.repairing import Ambiguous, Rival
from lar.remedies.tools.scopes import label
from lar.remedies.working_copy import WorkingCopy


def _clip_to_tensors(draft: NodeDraft) -> str | None:
    if all(_may_be_scalar(draft.dims(index) or [1]) for index in (1, 2)):
        return None
    data, low, high = (*draft.node.input, "")[:3]
    data = draft.add("Max", data, low) if low and high else data
    draft.become("Min" if high else "Max", data, high or low)
    return "had bounds that are no scalars, which Max and Min take"


def _may_be_scalar(dims: Sequence[object]) -> bool:
    return len(dims) == 1 and (dims[0] == 1 or not isinstance(dims[0], int))


def _expand_keeping(draft: NodeDraft) -> str | None:
    shape = draft.values_of(draft.node.input[1])
    if shape is None or shape.min(initial=0) != -1:
        return None
    draft.node.input[1] = draft.constant(abs(shape))
    return "had -1 for a size that stays, which ONNX writes as 1"


def _slope_by_channel(draft: NodeDraft) -> str | None:
    data, slope = draft.dims(0) or [], draft.dims(1)
    if len(data) < 3 or slope != data[1:2] or not all(isinstance(n, int) for n in (data[1], data[-1])):
        return None
    if data[1] in (1, data[-1]):  # It broadcasts along the last axis, as ONNX has it.
        return None
    draft.node.input[1] = draft.unsqueezed(draft.node.input[1], len(data) - 2)
    return "had a slope for each channel, without the axes that follow the channels"


def _join_along_only_axis(draft: NodeDraft) -> str | None:
    shapes = [draft.dims(index) or [] for index in range(len(draft.node.input))]
    if draft.node.attribute or draft.target < 4 or len({*map(len, shapes)}) != 1 or not shapes[0]:
        return None
    sizes = [{size for size in each if isinstance(size, int)} for each in zip(*shapes, strict=True)]
    axes = [axis for axis, each in enumerate(sizes) if len(each) > 1 or len(sizes) == 1]
    if len(axes) != 1:
        return None
    draft.set(axis=axes[0])
    return f"had no axis, and its inputs fit only along axis {axes[0]}"


def _infer_without_statistics(draft: NodeDraft) -> str | None:
    node, is_training = draft.node, draft.get("training_mode")
    if draft.target < 14 or len(node.output) == (3 if is_training else 1):
        return None
    # Before opset 14, five outputs were what asked for training.
    if is_training or (is_training is None and len(node.output) == 5):
        raise Ambiguous(
            f"the outputs of {label(node)} do not fit its training_mode",
            "it normalises by its stored statistics: give it one output, and training_mode=0",
            "by those of each batch: give it three outputs, and training_mode=1",
        )
    bodies = list(bodies_within(draft.scope.body))
    read = {name for body in bodies for each in body.node for name in each.input if name}
    if read.union(*map(result_names, bodies)).intersection(node.output[1:]):
        return None
    del node.output[1:]
    return "had the outputs of training without training_mode, and nothing read them"


RULES: dict[str, Rule] = {
    "BatchNormalization": _infer_without_statistics,
    "Clip": _clip_to_tensors,
    "Concat": _join_along_only_axis,
    "Expand": _expand_keeping,
    "PRelu": _slope_by_channel,
}


class FrameworkHabits(NodeRepair):
    name = "framework-habits"
    cause = "A node follows a framework's rules and breaks ONNX's, as a Clip with tensors for bounds does."
    cure = "It is written as ONNX has it."
    order = 35
    settles_meaning = True
    op_types = RULES

    def mend(self, draft: NodeDraft) -> str | None:
        return RULES[draft.node.op_type](draft) if draft.target >= 7 else None


class ModOfFloats(NodeRepair):
    name = "mod-of-floats"
    cause = "A Mod of floats lacks fmod=1, on which every run fails."
    cure = "It gives the remainder with the divisor's sign, as it does for integers."
    order = 35
    settles_meaning = True
    op_types = ("Mod",)

    def apply(self, model: WorkingCopy) -> Sequence[Change]:
        if not any(map(self.wants, all_nodes(model.proto))):
            return []
        redraft(rival := copy.deepcopy(model.proto), _as_in_c, self.wants)
        if changes := super().apply(model):
            refusal = Ambiguous(
                f"{changes[0].nodes[0]} takes the remainder of floats, but lacks fmod=1",
                "the remainder has the dividend's sign, as in C: set fmod=1",
                "the divisor's, as in Python: compute a - b * Floor(a / b)",
            )
            self.job.rivals.append(Rival(rival, refusal))
        return changes

    def mend(self, draft: NodeDraft) -> str | None:
        if fault := _as_in_c(draft):
            FORMULAS["Mod"](draft)
        return fault


def _as_in_c(draft: NodeDraft) -> str | None:
    if draft.get("fmod") or draft.target >= 28 or all(draft.dtype(n).kind in "iub" for n in (0, 1)):
        return None
    draft.set(fmod=1)
    return "had no fmod"
