"""What a repair has found and proved, for the report and for the user."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lar import Result, Verdict, text
from lar.results import Facts
from lar_plugins.transform.repair.attempt import Attempt

CHECK = "repair"
MAX_PLACES = 3


def section(attempts: Sequence[Attempt], path: Path | None, files: Sequence[str]) -> dict[str, Any]:
    """Return the report's entry. Only a repair that is proved has a path."""
    remedies: dict[str, dict[str, Any]] = {}
    proofs = []
    for attempt in attempts:
        file = {"file": attempt.path.name} if attempts[1:] else {}
        for remedy, changes, *_ in attempt.steps:
            known = {"name": remedy.name, "cause": remedy.cause, "cure": remedy.cure, "changes": []}
            entry = remedies.setdefault(remedy.name, known)
            entry["changes"] += [
                {"nodes": list(each.nodes), "detail": each.detail} | file for each in changes
            ]
        proofs += [proof._asdict() | file for proof in attempt.proofs if path]
    return {
        "passed": path is not None,
        "original": attempts[-1].path,
        "path": path,
        "files": list(files),
        "changed": bool(path and remedies),
        "remedies": list(remedies.values()),
        "verified_by": list(dict.fromkeys(proof["by"] for proof in proofs)),
        "proofs": proofs,
        "refusals": [{"cause": each.message, "details": each.details} for each in attempts[-1].refusals],
    }


def describe(repair: Mapping[str, Any], has_gaps: bool) -> Result:
    found = "lar finds no fault that it can cure" if has_gaps else "the model is sound"
    summary = f"{found}, so {repair['path']} is an unchanged copy"
    if remedies := repair["remedies"]:
        summary = f"wrote {repair['path']} with {text.count(len(remedies), 'remedy', 'remedies')}"
    facts = {entry["name"]: _in_words(entry) for entry in remedies}
    facts["verified"] = "\n".join(_with_file(proof, "summary") for proof in repair["proofs"])
    return Result(CHECK, "Repair", summary, [Facts(facts)], verdict=Verdict.PASSED, data=repair, rank=15)


def _with_file(entry: Mapping[str, str], key: str) -> str:
    return f"{entry['file']}: {entry[key]}" if "file" in entry else entry[key]


def _in_words(entry: Mapping[str, Any]) -> str:
    """Return a line for what was wrong and what was changed, and a few for the places."""
    changes = entry["changes"]
    places = list(dict.fromkeys(_with_file(change, "detail") for change in changes if change["detail"]))
    if nodes := [name for change in changes if not change["detail"] for name in change["nodes"]]:
        places.append(f"At {text.listing(list(dict.fromkeys(nodes)), MAX_PLACES)}.")
    lines = [f"{entry['cause']} {entry['cure']}", *(f"  {place}" for place in places[:MAX_PLACES])]
    if places[MAX_PLACES:]:
        lines.append(f"  And {len(places) - MAX_PLACES:,} more.")
    return "\n".join(map(text.printable, lines))
