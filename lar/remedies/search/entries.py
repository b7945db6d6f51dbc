"""The report's keys on what a search has kept and rejected."""

from collections.abc import Container
from typing import Any

from lar.graph.protos import all_nodes, opset_of
from lar.remedies.editor import name_as_written
from lar.remedies.remedy import Remedy
from lar.remedies.search.declarations import engine_operators
from lar.remedies.search.selection import RemedySelection
from lar.remedies.search.versions import Version
from lar.timing.race import Standing, spell_outcome


def remedy_entries(selection: RemedySelection, best: Version, lost_final: Standing | None) -> dict[str, Any]:
    """Return the `remedies` of the best version, the greatest gain first, and those that were `rejected`."""
    known = {node.name for file in selection.treatment.original.files for node in all_nodes(file.proto)}
    kept = [_entry(selection, best, remedy, known) for remedy in best.remedies]
    reasons = selection.rejected | selection.treatment.barred
    if lost_final:
        outcome = spell_outcome(lost_final.verdict, *lost_final.ratio)
        reasons |= dict.fromkeys(
            selection.version.remedies, f"the saved model did not win its race: {outcome}"
        )
    return {
        "remedies": sorted(kept, key=lambda entry: 1 if entry["ratio"] is None else entry["ratio"]),
        "rejected": [{"name": remedy.name, "reason": reason} for remedy, reason in reasons.items()],
    }


def needs_entry(original: Version, best: Version) -> dict[str, Any]:
    """Return what the best version needs of a runtime, beside what the original did."""
    before, after = ([file.proto for file in version.files] for version in (original, best))
    old, new = (set[str]().union(*map(engine_operators, protos)) for protos in (before, after))
    return {
        "opset": max(opset_of(proto.opset_import) for proto in after),
        "original_opset": max(opset_of(proto.opset_import) for proto in before),
        "new_engine_operators": sorted(new - old),
    }


def _entry(
    selection: RemedySelection, best: Version, remedy: Remedy, known: Container[str]
) -> dict[str, Any]:
    changes, gain = list(best.changes_of(remedy)), selection.gains.get(remedy)
    nodes = (name_as_written(name, known) for change in changes for name in change.nodes)
    return {
        "name": remedy.name,
        "cause": remedy.cause,
        "cure": remedy.cure,
        "places": len(changes),
        "nodes": list(dict.fromkeys(filter(None, nodes))),
        "details": list(dict.fromkeys(change.detail for change in changes if change.detail)),
        "brings_out": [each.name for each in selection.enabled.get(remedy, ()) if each in best.remedies],
        "ratio": gain.value if gain and gain.value else None,
        "ratio_interval": gain and gain.interval,
    }
