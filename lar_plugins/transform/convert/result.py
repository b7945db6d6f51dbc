"""A conversion's data in the report, as a Result."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lar import Result, Verdict, text
from lar.graph import modules
from lar.judging import outputs_table
from lar.judging.gates import spell_gates
from lar.judging.result import LEGEND, task_blocks, task_details
from lar.remedies.search.wording import spell_gain, spell_needs
from lar.results import Block, Facts, Figure, Table
from lar.timing.layers import any_layer
from lar.timing.race import spell_outcome

CHECK = "convert"
NAME_WIDTH, ROWS_SHOWN = 60, 30
MANY = 4
SIDES = {"held_back": "held back", "searched": "of the search"}
HOW_TO_READ = (
    "Accuracy is how close the outputs are to the original's, for the output that fares worst. In dB, more "
    "is better: 20 dB is an error of 10%, and 40 dB one of 1%. For a KL divergence, less is better. "
    "Agreement is the share of rows that keep their best class."
)
HELD_BACK = (
    "The search never saw the items that were held back, so their figure is the one to expect of new data."
)
STEERED = "an earlier model failed on them, so they have steered the search, and new data may fare worse"
ERRORS_ADD_UP = "Errors add up, so a node that is within the bound alone may have to be kept with the others."

Entry = Mapping[str, Any]


def describe(data: Entry) -> Result:
    """Return the Result of a conversion's data. If no model has passed, that is of the nearest."""
    kind, bounds = data["kind"], " ".join(spell_gates(data["gates"]))
    sides = [side for side in SIDES if data[side]]
    details: list[Block] = []
    for side in sides:
        table = outputs_table(data[side]["outputs"])
        details.append(replace(table, title=f"Outputs against the original's, on the items {SIDES[side]}"))
    if details:
        is_independent = data["held_back"] and not _is_steered(data)
        details = [f"{HOW_TO_READ} {HELD_BACK}" if is_independent else HOW_TO_READ, *details, LEGEND]
        details += task_details(data.get("task"))
    result = Result(
        CHECK, f"Conversion to {kind}", "", details=details, data=data, label=f"convert to {kind}", rank=12
    )
    if not data["passed"]:
        early = ", as the search was stopped early; a longer --max_time, or none, gives it more room"
        outcome = "nothing was written" + ("" if data["complete"] else early)
        verdict = Verdict.FAILED if data["complete"] else Verdict.STOPPED
        return replace(
            result,
            summary=_describe_failure(data, bounds),
            blocks=[*task_blocks(data.get("task")), outcome],
            verdict=verdict,
        )

    is_file = Path(data["path"]).name in data["files"]
    apart = "".join(f" and {name}" for name in data["files"][:-1] if is_file)
    blocks: list[Block] = [_facts(data), *task_blocks(data.get("task"))]
    if kept := data["kept"]:
        groups, columns = _grouped(kept), ["kept in", "node", f"why it is not in {kind.partition('_')[0]}"]
        blocks += [_explain_kept(kept), Table(columns, list(map(_row, groups)), brief=ROWS_SHOWN)]
        if any("snr_db" in entry for entry in kept):
            blocks.append(ERRORS_ADD_UP)
        if len(groups) < len(kept):
            rows = [(e["precision"], modules.placed(e), e["reason"], e["op_type"]) for e in kept]
            details = [Table([*columns, "type"], rows, "Each node that was kept"), *details]
    summary = f"wrote {data['path']}{apart}, within {bounds}"
    if data.get("task") and data["task"]["agreement"] is None:
        summary += ", on data that does not test its task"
    if (speed := data["speed"]) and speed["verdict"] == "slower":
        summary += f", but it is {speed['ratio']:.2f} times slower than the original"
    highlights = dict(_highlights(data, sides[0]))
    return replace(
        result, summary=summary, blocks=blocks, details=details, highlights=highlights, verdict=Verdict.PASSED
    )


def _describe_failure(data: Entry, bounds: str) -> str:
    if not data["searched"]:
        return f"no {data['kind']} model was verified against {bounds}"
    side, where = "searched", ""
    if data["searched"]["passed"]:
        side, where = "spent" if data.get("spent") else "held_back", " on the items held back"
    return f"no {data['kind']} model meets {bounds}: the best has {data[side]['summary']}{where}"


def _is_steered(data: Entry) -> bool:
    """Return whether the items that were held back have all had a part in the search."""
    return bool(data["items"].get("spent")) and not data["is_independent"]


def _highlights(data: Entry, side: str) -> Iterator[tuple[str, Figure | str]]:
    share = data["bytes"] / data["original_bytes"]
    yield f"in {data['kind']}, {share:.0%} of the original", Figure(data["bytes"], text.size(data["bytes"]))
    yield f"on the items {SIDES[side]}", data[side]["summary"]
    if (speed := data["speed"]) and speed["verdict"] in ("faster", "slower"):
        factor = max(speed["ratio"], 1 / speed["ratio"])
        yield f"{speed['verdict']} than the original", Figure(factor, f"{factor:.2f} times")


def _facts(data: Entry) -> Facts:
    size, original = data["bytes"], data["original_bytes"]
    noun = "generated input set" if data["generated_inputs"] else "item"
    is_strict = data["kind"] == "float16" and data["device"] == "cpu"
    effort = f"{text.count(data['trials'], 'trial')} and {text.count(data['verifications'], 'saved model')}"
    early = "" if data["complete"] else "; it was stopped early, so a smaller model may exist"
    why = f": {data['why_large']}" if data.get("why_large") else ""
    accuracy = [
        f"{data[side]['summary']} on {text.count(data['items'][side], noun)} {words}"
        for side, words in SIDES.items()
        if data[side]
    ]
    if _is_steered(data):
        accuracy[0] += f"; {STEERED}"
    facts = {
        "size": Figure(
            size, f"{text.size(size)}, {size / original:.2f} of the original's {text.size(original)}{why}"
        ),
        "accuracy": "\n".join(accuracy),
        "verified": f"as saved, on {data['device']}" + (", in strict float16" if is_strict else ""),
        "speed": data["speed"] and _describe_speed(data["speed"]),
        "remedies": _describe_remedies(data),
        "search": f"{effort} in {text.duration(1e3 * data['seconds'])}{early}",
        "nodes": f"{data['converted_nodes']:,} converted, {len(data['kept']):,} kept",
    }
    return Facts(facts)


def _describe_remedies(data: Entry) -> str | None:
    if not data.get("remedies"):
        return None
    lines = [f"{spell_gain(each)}: {each['cause']} ({each['name']})" for each in data["remedies"]]
    needs = spell_needs(data)
    return "\n".join([*lines, *([f"it needs {needs} for them; --portable rules that out"] if needs else [])])


def _describe_speed(speed: Entry) -> str:
    outcome = spell_outcome(speed["verdict"], speed["ratio"], speed.get("ratio_interval"))
    return (
        f"{outcome}: {text.duration(speed['median_ms'])} against {text.duration(speed['original_median_ms'])}"
    )


def _explain_kept(kept: Sequence[Entry]) -> str:
    if not any("snr_db" in entry for entry in kept):
        return "These nodes cannot be converted safely, so they keep a higher precision:"
    return "These keep a higher precision. A figure is the model's accuracy with only those nodes converted:"


def _grouped(kept: Sequence[Entry]) -> list[list[Entry]]:
    """Join the nodes with the same reason and, if that leaves too many rows, the like nodes of all layers."""

    def by(key: Callable[[Entry], str]) -> list[list[Entry]]:
        groups = defaultdict(list)
        for entry in kept:
            groups[entry["precision"], key(entry)].append(entry)
        return list(groups.values())

    if len(groups := by(lambda entry: entry["reason"])) <= ROWS_SHOWN:
        return groups
    counts = Counter(entry["reason"] for entry in kept)
    return by(lambda entry: entry["reason"] if counts[entry["reason"]] > MANY else _like_nodes(entry))


def _like_nodes(entry: Entry) -> str:
    """Return what the node has in common with its like in the other layers."""
    place = modules.remark(entry["node"], entry["module"])
    return any_layer(f"{entry['op_type']}{place}" if place else entry["node"])


def _row(group: Sequence[Entry]) -> tuple[str, str, str]:
    first, *others = group
    name = text.shortened(modules.placed(first), NAME_WIDTH)
    if others:
        name += f" and {len(others):,} {'alike' if len(set(map(_like_nodes, group))) == 1 else 'more'}"
    return first["precision"], name, first["reason"]
