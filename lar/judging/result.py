"""What the Results of the checks that judge outputs have in common."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from lar import text
from lar.judging.gates import spell_figure, spell_gates
from lar.judging.roles import is_cache
from lar.judging.task import Task
from lar.judging.tasks import BUILT_IN
from lar.results import Block, Column, Facts, Figure, Table
from lar.tensors import Tolerance

ROWS_SHOWN = 5
ERRORS = {
    "max_abs_error": Column("max abs", "{:.3g}".format),
    "max_rel_error": Column("max rel", "{:.3g}".format),
    "cosine": Column("cosine", "{:.6f}".format),
    "snr_db": Column("SNR", partial(spell_figure, "snr_db")),
}
"""The columns for the figures that any compared tensor has, by their keys in the report."""
CLASSES = {
    "top1_agreement": Column("top-1", partial(spell_figure, "top1_agreement")),
    "kl": Column("KL", partial(spell_figure, "kl")),
}
LEGEND = (
    "Max abs is the greatest difference of an element, and max rel the greatest after dividing by the "
    "element's size, if that is over 1. Each 20 dB of SNR makes the noise ten times smaller against the "
    "signal. For scores, top-1 is the share of rows that keep their best class, and KL the mean divergence."
)
"""A paragraph for `details` that explains those columns."""

Entry = Mapping[str, Any]


def outputs_table(outputs: Sequence[Entry]) -> Table:
    """Return the table of a Judge's entries. The terminal shows only the worst tensor of a cache."""
    caches = [output for output in outputs if is_cache(output["name"])]
    folded = {output["name"] for output in caches[1:]}
    rows = []
    for output in sorted(outputs, key=lambda output: output["name"] in folded):
        label, judged_by = output["name"], output["judged_by"]
        if folded and output is caches[0]:
            label += f", the worst of {len(caches):,} in the cache"
        has_classes = output["is_scores"] or {"min_agreement", "max_kl"}.intersection(judged_by)
        figures = [output[key] for key in ERRORS] + [output[key] if has_classes else None for key in CLASSES]
        rows.append([*figures, label, output["passed"], ", ".join(judged_by) or "nothing"])
    verdicts = Column("passed", is_detail=True), Column("judged by", is_detail=True)
    columns = [*ERRORS.values(), *CLASSES.values(), Column("output"), *verdicts]
    return Table(columns, rows, brief=min(ROWS_SHOWN, len(outputs) - len(folded)))


def task_blocks(task: Entry | None) -> list[Block]:
    """Return what every format shows of a Judge's `task_entry`."""
    if not task:
        return []
    facts = {"task": f"{task['name']}, as {task['reason']}", "agreement": task["summary"]}
    if not task["is_sure"]:
        facts["task"] += "; --task names another"
    if task["agreement"] is not None:
        share, low, high = (spell_figure("top1_agreement", v) for v in (task["agreement"], *task["interval"]))
        facts["agreement"] = Figure(task["agreement"], f"{share} ({low} to {high}): {task['summary']}")
        if task["is_too_little"]:
            items, bound = text.count(task["items"], "item"), f"{100 * task['bound']:g}%"
            facts["data"] = f"too little: {items} cannot show for sure whether the agreement reaches {bound}"
    return [Facts(facts)]


def task_details(task: Entry | None) -> list[Block]:
    """Return the blocks that show a task's worst items."""
    if not (task and task["worst_items"]):
        return []
    kind = next((kind for kind in BUILT_IN if kind.name == task["name"]), Task)
    return list(kind.show(task["worst_items"]))


def spell_rule(data: Entry) -> str:
    """Return the flags that the verdict in a check's data rests on."""
    words = spell_gates(data["gates"])
    if not (words and data["outputs_only"]) or any("tolerance" in e["judged_by"] for e in data["outputs"]):
        limits = (float(data[key]) if key in data else None for key in ("maxerr", "rtol", "atol"))
        words.append("rounding" if data.get("by_rounding") else str(Tolerance(*limits)))
    return " ".join(words)
