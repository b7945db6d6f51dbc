"""The report's keys on the best model: its accuracy, its size, and what it keeps."""

import math
from collections import Counter
from typing import Any

from lar import Run, text
from lar.graph import modules
from lar.graph.normalize import stored_tensors
from lar.judging import Judge
from lar.judging.examples import count_items
from lar.tensors import DTYPES
from lar_plugins.transform.convert.data import Division
from lar_plugins.transform.convert.kind import Verification
from lar_plugins.transform.convert.verifier import Verifier
from lar_plugins.transform.convert.weights import KeptNode, bytes_in, view_of

_WIDE = ("float32", "float64")


def figures(run: Run, verifier: Verifier, division: Division, usual_share: float) -> dict[str, Any]:
    """Return the keys on the best model or, if none has passed, on the nearest."""
    model, best, held_back = run.model, verifier.best, verifier.held_back
    ranks = {port.name: len(port.shape or ()) for port in model.signature.outputs}
    file_of = {graph: file.path.name for file, graph in best.proposal.graphs.items()} if best else {}
    original_bytes = sum(file.stat().st_size for file in {model.path, *model.data_files()})
    counts = [count_items(fold) for fold in division.folds]
    spent, unseen = sum(counts[: verifier.spent_folds]), sum(counts[verifier.spent_folds :])
    more = {"fitted": count_items(division.fitted), "spent": spent}

    def accuracy(judge: Judge | None) -> dict[str, Any] | None:
        if judge is None:
            return None
        return {
            "passed": judge.passed,
            **judge.worst(),
            "summary": str(judge),
            "outputs": judge.entries(ranks),
        }

    final = held_back or (best and best.searched)
    return {
        "bytes": best and best.size,
        "original_bytes": original_bytes,
        "why_large": _why_large(best) if best and best.size > usual_share * original_bytes else None,
        "task": final and final.task_entry(),
        "searched": accuracy(best.searched if best else None),
        "held_back": accuracy(held_back),
        "spent": accuracy(best.spent if best else None),
        "is_independent": bool(unseen),
        "items": {"searched": count_items(division.searched), "held_back": unseen or spent}
        | {use: count for use, count in more.items() if count},
        "settings": dict(best.proposal.settings) if best else {},
        "converted_nodes": best.proposal.converted if best else 0,
        "kept": [
            {"node": node.name, "op_type": node.op_type, "scope": node.place(), "precision": precision}
            | {"file": file_of.get(node.scope.graph) if len(file_of) > 1 else None}
            | {"reason": reason, **modules.as_json(node.module), **extra}
            for node, reason, precision, extra in (best.proposal.kept if best else ())
        ],
    }


def _why_large(best: Verification) -> str:
    """Return words for the greatest part of the file that the conversion has not made smaller."""
    by_type = Counter[str]()
    for draft in best.proposal.drafts.values():
        for stored in stored_tensors(draft.graph):
            dtype = DTYPES[stored.data_type]
            by_type[dtype.name] += math.prod(stored.dims) * dtype.bits // 8
    by_reason = Counter[str]()
    for kept in best.proposal.kept:
        if kept.precision in _WIDE:
            by_reason["the bounds need them" if kept.figures else kept.reason] += _weight_bytes(kept)
    wide, graph = sum(by_type[name] for name in _WIDE), best.size - by_type.total()
    whole = sum(
        size for name, size in by_type.items() if DTYPES[name].kind != "float" and DTYPES[name].bits > 8
    )
    causes = {
        "is the graph's nodes and names": graph,
        "is integers": whole,
        "is scales and small weights": wide - by_reason.total(),
    }
    for reason, _ in by_reason.most_common(1):
        causes[f"is weights of nodes that were kept, above all where {reason}"] = by_reason.total()
    largest = max(causes, key=causes.__getitem__)
    if causes[largest] < 0.05 * best.size:
        return "its weights were in a low precision already, or the bounds need 8 bits"
    return f"{text.size(min(causes[largest], best.size))} of it {largest}"


def _weight_bytes(kept: KeptNode) -> int:
    """Return the node's share of the float weights that it reads."""
    stored = {view.stored for view in map(view_of, kept.node.inputs) if view and view.stored.is_float}
    return sum(bytes_in(tensor) // len(tensor.consumers) for tensor in stored)
