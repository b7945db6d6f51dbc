"""The opsets that a file may mean, where it does not state the one of its nodes."""

from collections.abc import Iterable, Iterator

import onnx

from lar.graph.protos import all_nodes, opset_of
from lar.remedies.opsets import restated
from lar.remedies.opsets.fit import NEW_MEANINGS
from lar.remedies.repairing import Ambiguous, RepairJob, Rival
from lar.remedies.tools.scopes import label


def other_meanings(
    model: onnx.ModelProto, taken: int, opsets: Iterable[int]
) -> Iterator[tuple[int, onnx.NodeProto]]:
    """Yield the nearest opset for each other meaning that the nodes can have, with a node that shows it."""
    sensitive = {
        n.op_type: n for n in reversed(all_nodes(model)) if n.op_type in NEW_MEANINGS and not n.domain
    }

    def changed_by(opset: int) -> tuple[str, ...]:
        return tuple(op for op in sensitive if (opset < NEW_MEANINGS[op]) != (taken < NEW_MEANINGS[op]))

    seen: set[tuple[str, ...]] = {()}
    for opset in sorted(opsets, key=lambda opset: abs(opset - taken)):
        if (changed := changed_by(opset)) not in seen:
            seen.add(changed)
            yield opset, sensitive[changed[0]]


def choice_of_opset(fault: str, node: onnx.NodeProto, *opsets: int) -> Ambiguous:
    first, last = sorted(opsets)
    refusal = Ambiguous(
        f"{fault}, and {node.op_type} gives other numbers in opset {first} than in {last}",
        *(f"{label(node)} is meant as in opset {opset}" for opset in (first, last)),
    )
    refusal.details.append("State the opset that the model was exported with, or export it again.")
    return refusal


def weigh_other_opsets(job: RepairJob, model: onnx.ModelProto, opsets: Iterable[int], fault: str) -> None:
    """Have the repair try the model in each of these opsets in which it would mean something else."""
    taken = opset_of(model.opset_import)
    for opset, node in other_meanings(model, taken, opsets):
        job.rivals.append(Rival(restated(model, opset), choice_of_opset(fault, node, taken, opset)))
