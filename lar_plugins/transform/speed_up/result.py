"""The report's `speed_up`, as a Result."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lar import Result, Verdict, text
from lar.judging.gates import spell_figure
from lar.remedies.causes.blocks import bounds_table, describe_causes
from lar.remedies.search.wording import spell_gain, spell_needs
from lar.results import Block, Column, Facts, Figure, Table

CHECK, TITLE = "speed_up", "Speed-up"
NODES_SHOWN, NODES_LISTED, NAME_WIDTH = 1, 50, 32
GAINS = "Each gain is over the model with all the other remedies, so they need not multiply to the total."

Entry = Mapping[str, Any]


def describe(data: Entry) -> Result:
    remedies, rejected = data["remedies"], data["rejected"]
    tried = Table(["remedy", "why it was not kept"], [(each["name"], each["reason"]) for each in rejected])
    if not remedies:
        blocks: list[Block] = [tried] if rejected else []
        blocks += [*describe_causes(data), *bounds_table(data)]
        summary = f"{_why_none(data)}, so {_written(data)} is the original"
        verdict = Verdict.UNDECIDED if not (data["has_evidence"] and data["complete"]) else None
        return Result(CHECK, TITLE, summary, blocks, data=data, verdict=verdict, rank=12)

    factor = 1 / data["ratio"]
    summary = f"wrote {_written(data)}, {factor:.2f} times as fast ({_interval(data['ratio_interval'])})"
    if needs := spell_needs(data):
        summary += f"; it now needs {needs}"
    causes = Table(
        ["gain", "remedy", "nodes", "cause", Column("cure", is_detail=True)], list(map(_row, remedies))
    )
    nodes = [
        (each["name"], text.listing(each["nodes"], NODES_LISTED), "; ".join(each["details"]) or None)
        for each in remedies
    ]
    details: list[Block] = [
        GAINS,
        Table(["remedy", "nodes", "remarks"], nodes, "The nodes that were rewritten"),
    ]
    return Result(
        CHECK,
        TITLE,
        summary,
        [causes, _facts(data), *describe_causes(data)],
        details=[*details, *bounds_table(data), *([tried] if rejected else [])],
        verdict=Verdict.PASSED,
        data=data,
        highlights={"as fast, with the same answers": Figure(factor, f"{factor:.2f} times")},
        rank=12,
    )


def _written(data: Entry) -> str:
    is_file = Path(data["path"]).name in data["files"]
    return str(data["path"]) + "".join(f" with {name}" for name in data["files"][:-1] if is_file)


def _why_none(data: Entry) -> str:
    if not data["has_evidence"]:
        return "no output could have shown a fault"
    if not data["complete"]:
        return "the time was over before a faster model was verified"
    return "no remedy makes it faster" if data["rejected"] else "no remedy matches"


def _interval(ratios: Sequence[float] | None) -> str:
    return (
        f"95% interval {1 / ratios[1]:.2f} to {1 / ratios[0]:.2f}"
        if ratios
        else "too few runs for an interval"
    )


def _row(remedy: Entry) -> tuple[Any, ...]:
    gain = Figure(1 / (remedy["ratio"] or 1), spell_gain(remedy))
    names = [text.shortened(name, NAME_WIDTH) for name in remedy["nodes"]]
    return gain, remedy["name"], text.listing(names, NODES_SHOWN) or None, remedy["cause"], remedy["cure"]


def _facts(data: Entry) -> Facts:
    early = "" if data["complete"] else "; it was stopped early, and --max_time can give it longer"
    faster, original = (text.duration(data[key]) for key in ("median_ms", "original_median_ms"))
    needs = "no newer opset, and no further operator of onnxruntime's own"
    return Facts(
        {
            "time": f"{faster} against {original}, on {data['device']}",
            "verified": _describe_proof(data["verified"]),
            "needs": f"{spell_needs(data)}; --portable rules that out" if spell_needs(data) else needs,
            "search": f"{text.count(data['races'], 'race')} in {text.duration(1e3 * data['seconds'])}{early}",
        }
    )


def _describe_proof(proof: Entry) -> str:
    least = "" if proof["snr_db"] is None else f" ({spell_figure('snr_db', proof['snr_db'])})"
    lines = [
        f"as saved, within {proof['tolerance']}{least} on {text.count(proof['input_sets'], 'input set')}"
    ]
    further = [purpose.partition(" (")[0] for purpose in proof["further_inputs"]]
    if count := proof["forced_branches"]:
        further.append(f"{text.count(count, 'other way')} through its Ifs")
    if further:
        lines.append(f"and with {text.listing(further, len(further))}")
    if proof["amplifies_rounding"]:
        lines.append("the model amplifies rounding, and moves as far when its own last bits change")
    if proof["fixed_draws"]:
        lines.append("both models drew the same random numbers")
    if (task := proof["task"]) and task["agreement"] is not None:
        lines.append(f"{task['name']}: {task['summary']}")
    return "\n".join(lines)
