"""The result of a conversion, for the report and for the terminal."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lar import Run, text
from lar.graph import modules
from lar.judging.output_table import spell_gates
from lar.judging.score import Score
from lar.models.stepped import graph_files
from lar.timing.layers import any_layer
from lar_plugins.transform.convert.kind import Verification

NAME_WIDTH = 60
ROWS_SHOWN = 30
MANY = 4

Entry = Mapping[str, Any]


def describe(run: Run, rules: Score, best: Verification | None, files: Sequence[Path]) -> dict[str, Any]:
    """Return the conversion's section of the report.

    If no model has passed, the figures are those of the nearest.
    """
    model = run.model
    ranks = {port.name: (port.shape and len(port.shape)) or None for port in model.signature.outputs}
    file_of = {file.graph: file.path.name for file in graph_files(model)}

    def figures(score: Score | None) -> dict[str, Any] | None:
        if score is None:
            return None
        return {
            "passed": score.passed,
            **score.worst(),
            "summary": str(score),
            "outputs": score.entries(ranks),
        }

    return {
        "kind": run.flags["convert"],
        "device": run.engine.device.name,
        "passed": bool(files),
        "path": run.flags["convert_output"] if files else None,
        "files": [file.name for file in files],
        "gates": rules.gates.bounds,
        "bytes": best and best.size,
        "original_bytes": sum(file.stat().st_size for file in {model.path, *model.data_files()}),
        "searched": figures(best and best.searched),
        "held_back": figures(best and best.held_back),
        "settings": dict(best.proposal.settings) if best else {},
        "converted_nodes": best.proposal.converted if best else 0,
        "kept": [
            {"node": node.name, "op_type": node.op_type, "scope": node.place(), "precision": precision}
            | {"file": file_of.get(node.scope.graph) if len(file_of) > 1 else None}
            | {"reason": reason, **modules.as_json(node.module), **more}
            for node, reason, precision, more in (best.proposal.kept if best else ())
        ],
    }


def describe_failure(section: Mapping[str, Any]) -> str:
    bounds = " ".join(spell_gates(section["gates"]))
    if not section["searched"]:
        return f"no {section['kind']} model was verified against {bounds}"
    side = next(side for side in ("searched", "held_back") if section[side] and not section[side]["passed"])
    where = " on the items held back" * (side == "held_back")
    return f"no {section['kind']} model meets {bounds}: the best has {section[side]['summary']}{where}"


def render(section: Mapping[str, Any]) -> list[str]:
    if not section["passed"]:
        advice = "" if section["complete"] else "; a longer --max_time, or none, gives the search more room"
        return [verdict(section), f"  nothing was written{advice}"]
    return [verdict(section), *text.table(list(facts(section))), *_render_kept(section["kept"])]


def verdict(section: Mapping[str, Any]) -> str:
    lead = f"convert to {section['kind']}"
    if not section["passed"]:
        outcome = "FAILED, " if section["complete"] else "stopped early, and "
        return f"{lead}: {outcome}{describe_failure(section)}"
    is_file = Path(section["path"]).name in section["files"]
    apart = "".join(f" and {name}" for name in section["files"][:-1] if is_file)
    bounds = " ".join(spell_gates(section["gates"]))
    return f"{lead}: wrote {section['path']}{apart}, within {bounds}"


def facts(section: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the size, the accuracy, the speed and the effort, each with its label."""
    size, original = section["bytes"], section["original_bytes"]
    yield "size", f"{text.size(size)}, {size / original:.2f} of the original's {text.size(original)}"
    noun = "generated input set" if section["generated_inputs"] else "item"
    accuracy = [
        f"{section[side]['summary']} on {text.count(section['items'][side], noun)} {words}"
        for side, words in (("held_back", "held back"), ("searched", "of the search"))
        if section[side]
    ]
    yield from text.labelled("accuracy", accuracy)
    strictly = ", in strict float16" * (section["kind"] == "float16" and section["device"] == "cpu")
    yield "verified", f"as saved, on {section['device']}{strictly}"
    if speed := section["speed"]:
        factor = f"{max(speed['ratio'], 1 / speed['ratio']):.2f} times {speed['verdict']}"
        times = f"{text.duration(speed['median_ms'])} against {text.duration(speed['original_median_ms'])}"
        outcome = "no difference beyond noise" if speed["verdict"] == "same" else factor
        yield "speed", f"{outcome}: {times}"
    effort = (
        text.count(section["trials"], "trial") + " and " + text.count(section["verifications"], "saved model")
    )
    early = "; it was stopped early, so a smaller model may exist" * (not section["complete"])
    yield "search", f"{effort} in {text.duration(1e3 * section['seconds'])}{early}"
    yield "nodes", f"{section['converted_nodes']:,} converted, {len(section['kept']):,} kept"


def _render_kept(kept: Sequence[Entry]) -> list[str]:
    """Nodes with the same reason share a row. If that leaves too many, so do the like nodes of all layers."""
    rows = _group(kept, lambda entry: entry["reason"])
    if len(rows) > ROWS_SHOWN:
        shared = {reason for reason, count in Counter(e["reason"] for e in kept).items() if count > MANY}
        rows = _group(kept, lambda e: e["reason"] if e["reason"] in shared else _like_nodes(e))
    table = [("kept in", "node", "because"), *map(_row, rows[:ROWS_SHOWN])] if rows else []
    left = sum(map(len, rows[ROWS_SHOWN:]))
    return [*text.table(table), *[f"  and {left:,} more; --report lists all"] * bool(left)]


def _like_nodes(entry: Entry) -> str:
    """Return what the node has in common with its like in the other layers."""
    place = modules.remark(entry["node"], entry.get("module"))
    return any_layer(f"{entry['op_type']}{place}" if place else entry["node"])


def _group(kept: Sequence[Entry], key: Callable[[Entry], str]) -> list[list[Entry]]:
    groups: dict[tuple[str, str], list[Entry]] = {}
    for entry in kept:
        groups.setdefault((entry["precision"], key(entry)), []).append(entry)
    return list(groups.values())


def _row(group: Sequence[Entry]) -> tuple[str, str, str]:
    first, layers = group[0], set(map(_like_nodes, group))
    name, more = text.shortened(modules.placed(first), NAME_WIDTH), len(group) - 1
    others = f" and {more:,} {'alike' if len(layers) == 1 else 'more'}" * bool(more)
    return first["precision"], name + others, first["reason"]
