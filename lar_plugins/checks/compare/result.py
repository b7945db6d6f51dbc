"""The Result of a comparison, from its data in the report."""

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

from lar import Result, Verdict, text
from lar.comparison.by_module import result as by_module
from lar.graph.modules import placed
from lar.judging import computed_on, outputs_table, spell_figure
from lar.judging.blanks import NO_EVIDENCE
from lar.judging.result import ERRORS, LEGEND, spell_rule, task_blocks, task_details
from lar.results import Block, Chart, Column, Coverage, Facts, Figure, Series, Table
from lar_plugins.checks.compare import course

CHECK, TITLE = "compare", "Comparison"
ONE_SIDED = "only one of the models runs"
"""The reason of a further input set that is a failure in itself."""
NODES_SHOWN, PARTINGS_SHOWN = 5, 3
WIDTH = 64
GROWTH_EXPLAINED = (
    "Error grows at a node whose output has a lower SNR than its worst input. That may be well before the "
    "first tensor that is over the tolerance."
)

Entry = Mapping[str, Any]


def describe(data: Entry, coverage: Coverage, blamed: str | None = None, *, name: str = CHECK) -> Result:
    """Return the Result of the check's data. `blamed` is the tensor that its first error names."""
    if "refused" in data:
        return describe_refusal(data)
    rule = spell_rule(data)
    found = _of_tensors(data, coverage, rule, blamed) if "skipped" in data else _of_logits(data, rule)
    verdict = found.verdict or (Verdict.PASSED if data["passed"] else Verdict.STOPPED)
    label = f"compare with {data['reference']}"
    if any(output.get("blank") for output in data["outputs"]):
        found = replace(found, summary=NO_EVIDENCE)
    if name != CHECK:
        found = replace(found, name=name, title=f"{TITLE} with {data['reference']}")
    blocks = [*_engines(data), *found.blocks]
    return replace(found, blocks=blocks, verdict=verdict, coverage=coverage, data=data, label=label, rank=41)


def describe_refusal(data: Entry) -> Result:
    """Return the Result of a comparison with an engine that cannot run the model."""
    label, summary = f"compare with {data['reference']}", "only one of the engines runs the model"
    return Result(
        CHECK, TITLE, summary, _engines(data), verdict=Verdict.FAILED, data=data, label=label, rank=41
    )


def _engines(data: Entry) -> list[Block]:
    return ["{model} against {reference}".format(**data["engines"])] if "engines" in data else []


def _of_tensors(data: Entry, coverage: Coverage, rule: str, blamed: str | None) -> Result:
    tensors, is_judged = data["tensors"], not data["outputs_only"]
    judged = [output for output in data["outputs"] if output["judged_by"] or not output["passed"]]
    if is_judged:
        named = {output["name"] for output in data["outputs"]}
        judged += (tensor for tensor in tensors if not (tensor["is_output"] and tensor["name"] in named))
    counted = text.count(len(judged), "tensor" if is_judged else "output")
    wrong, beyond = (
        sum(not entry["passed"] for entry in judged),
        "beyond" if data["gates"] or data.get("by_rounding") else "over",
    )
    fault = f"{wrong:,} of {counted} {beyond} {rule}" if wrong else _other_fault(data)

    extent = ", ".join(_extent(data, coverage))
    blocks: list[Block] = [
        extent,
        *_remarks(data),
        *(() if blamed else _course(data)),  # The finding has it.
        *task_blocks(data.get("task")),
        outputs_table(data["outputs"]),
    ]
    details: list[Block] = [LEGEND, *task_details(data.get("task"))]
    if variants := data["input_variants"]:
        tried = [(v["purpose"], v["detail"] or None, v["reason"] or "compared") for v in variants]
        details.append(Table(["with", "sizes", "result"], tried, "Further generated inputs"))
    if data.get("modules"):
        details.append(by_module.table(data))
    if not (data["outputs"] and all(tensor["is_output"] for tensor in tensors)):
        rounded = set(data.get("rounding", ()))
        growing = [
            tensor
            for tensor in tensors
            if float(tensor["growth"]) > 0 and tensor["node"] and tensor["name"] not in rounded
        ]
        growing.sort(key=lambda tensor: -float(tensor["growth"]))
        if growing:
            (blocks if wrong and "course" not in data else details).append(_growth(growing))
            details.append(GROWTH_EXPLAINED)
        if any(tensor["max_abs_error"] != 0 for tensor in tensors):
            details.append(_chart(data, blamed, growing[:NODES_SHOWN]))
        details.append(_tensors(tensors, is_judged, blamed))
    summary, verdict = fault or f"{counted} within {rule}", Verdict.FAILED if fault else None
    return Result(CHECK, TITLE, summary, blocks, details=details, verdict=verdict)


def _other_fault(data: Entry) -> str | None:
    """Return why it has failed although all values agree, if it has."""
    if alone := data["outputs_on_one_side"]:
        return f"{text.count(len(alone), 'output')} on one side only"
    if breaking := [entry["purpose"] for entry in data["input_variants"] if entry["reason"] == ONE_SIDED]:
        return f"{ONE_SIDED} with {text.listing(breaking)}"
    if not data.get("modules_passed", True):
        return "a module differs"
    return "only the reference runs on some inputs" if data.get("is_broken") else None


def _extent(data: Entry, coverage: Coverage) -> Iterator[str]:
    if data["sets"] > 1:
        yield text.count(coverage.checked if coverage.noun == "item" else data["sets"], coverage.noun)
    if data["outputs_only"]:
        inner = sum(not tensor["is_output"] for tensor in data["tensors"])
        yield f"{text.count(inner, 'inner tensor')} measured, but not judged" if inner else "outputs only"
    else:
        yield f"{len(data['skipped']):,} skipped"
        if data["unmatched"] and "modules" not in data:
            yield f"{len(data['unmatched']):,} fused away, folded or not in both"
        if data["not_run"]:
            yield f"{len(data['not_run']):,} in subgraphs that did not run on both sides"
    if data["ignored"]:
        yield f"{len(data['ignored']):,} ignored"


def _remarks(data: Entry) -> Iterator[str]:
    yield from computed_on.paragraphs(data)
    unbounded = (
        t for t in data["tensors"] if float(t["max_abs_error"] or 0) == float("inf") and not t.get("mismatch")
    )
    if not data["passed"] and (first := next(unbounded, None)):
        yield f"{first['name']} is the first tensor that is NaN or infinite on one side only"
    if "modules" in data:
        yield from by_module.remarks(data)
    for words, is_compared in (("also compared", True), ("not compared", False)):
        if purposes := [v["purpose"] for v in data["input_variants"] if v["compared"] == is_compared]:
            yield f"{words} with {text.listing(purposes, 12)}"
    if "modules" not in data and (names := data.get("rounding")):
        yield f"rounding adds up in {text.count(len(names), 'tensor')}, but on equal inputs each node agrees"
    if names := data["harmless_masks"]:
        yield f"a mask's large negative value differs, without effect, in {text.listing(names, 2)}"


def _course(data: Entry) -> Iterator[Block]:
    if data.get("course"):
        yield Facts(dict(course.rows(data["course"])))
    elif (
        "course" in data
        and data["passed"]
        and all(tensor["max_abs_error"] == 0 for tensor in data["tensors"])
    ):
        yield "all are the same, bit for bit"


def _growth(growing: Sequence[Entry]) -> Table:
    rows = [(t["input_snr_db"], t["output_snr_db"], t["op_type"], placed(t)) for t in growing]
    columns = (Column("SNR in", _snr), Column("SNR out", _snr), "type", "node")
    return Table(columns, rows, "Where error grows most", brief=NODES_SHOWN)


def _tensors(tensors: Sequence[Entry], is_judged: bool, blamed: str | None) -> Table:
    def roles(tensor: Entry) -> list[str]:
        has = {"output": tensor["is_output"], "in the finding": tensor["name"] == blamed}
        return [role for role in has if has[role]]

    figures = itemgetter(*ERRORS)
    rows = [
        (placed(t, "name"), roles(t), t["op_type"], t["passed"] if is_judged else None, *figures(t))
        for t in sorted(tensors, key=lambda t: (not roles(t), is_judged and t["passed"]))
    ]
    columns: list[Column | str] = ["tensor", "role", "from", "passed", *ERRORS.values()]
    return Table(columns, rows, "Tensors: the outputs, then those that differ")


def _chart(data: Entry, blamed: str | None, growing: Sequence[Entry]) -> Chart:
    tensors, maxerr, is_judged = data["tensors"], data.get("maxerr"), not data["outputs_only"]
    key = "max_abs_error" if maxerr is None else "max_rel_error"
    errors = [math.inf if tensor[key] is None else float(tensor[key]) for tensor in tensors]

    def label(tensor: Entry, error: float) -> str:
        name = f"{tensor['name']}, an output" if tensor["is_output"] else tensor["name"]
        return f"{name}: {tensor['mismatch'] or f'{error:.3g}'}"

    def series(name: str, has: Callable[[Entry], bool], **look: Any) -> Series:
        places = [place for place, tensor in enumerate(tensors) if has(tensor)]
        labels = [label(tensors[place], errors[place]) for place in places]
        return Series(name, places, [errors[place] for place in places], labels=labels, **look)

    plain = "within the tolerance" if is_judged else "measured, but not judged"
    return Chart(
        "Error along the graph",
        [
            series(plain, lambda t: t["passed"] or not is_judged),
            series("over the tolerance", lambda t: is_judged and not t["passed"], is_alarming=True),
            series("where error grows most", growing.__contains__, style="rings"),
            series("an output", itemgetter("is_output"), style="rings"),
            series("in the finding", lambda t: t["name"] == blamed, style="rings", is_alarming=True),
        ],
        x_title=f"{text.count(len(tensors), 'tensor')}, in the order of the graph",
        y_title="greatest absolute error" if maxerr is None else "greatest relative error",
        is_log=True,
        levels={f"--maxerr {float(maxerr):g}": float(maxerr)}
        if maxerr and is_judged and not data.get("by_rounding")
        else {},
    )


def _of_logits(data: Entry, rule: str) -> Result:
    texts, has_failed = data.get("generation", ()), not all(output["passed"] for output in data["outputs"])
    partings = [
        (f"text {number}" if len(texts) > 1 else "text", "\n".join(_parting(entry)))
        for number, entry in enumerate(texts)
        if not entry["same"]
    ]
    tokens = text.count(sum(output["rows"] for output in data["outputs"]), "token")
    facts: dict[str, Any] = {}
    if len(texts) > 1:
        facts["texts"] = f"{len(texts) - len(partings):,} of {len(texts):,} are the same"
    elif texts and not partings:
        facts["texts"] = "the same"
    return Result(
        CHECK,
        TITLE,
        f"logits of {tokens} {'beyond' if has_failed else 'within'} {rule}",
        [
            *map(_quality, data["outputs"]),
            *task_blocks(data.get("task")),
            Facts(facts | dict(partings[:PARTINGS_SHOWN])),
        ],
        details=[
            Facts(dict(partings[PARTINGS_SHOWN:])),
            outputs_table(data["outputs"]),
            LEGEND,
            *task_details(data.get("task")),
        ],
        verdict=Verdict.FAILED if has_failed else None,
    )


def _quality(output: Entry) -> Facts:
    if output["mismatch"]:
        return Facts({output["name"]: output["mismatch"]})
    mean, middle, tail, worst = (float(output[key]) for key in ("kl", "kl_p50", "kl_p99", "kl_max"))
    snr, agreement = float(output["snr_db"]), output["top1_agreement"]
    tokens = text.count(output["rows"], "token")
    spread = f"median {middle:.3g}, p99 {tail:.3g}, max {worst:.3g}"
    facts = {
        output["name"]: Figure(snr, f"of {tokens}, {spell_figure('snr_db', snr)}"),
        "KL divergence": Figure(mean, f"mean {mean:.3g} ({spread})"),
        "same top token": Figure(agreement, spell_figure("top1_agreement", agreement)),
    }
    if output["perplexity"] is not None:
        ours, theirs = float(output["perplexity"]), float(output["reference_perplexity"])
        words = f"{ours:.5g}, and the reference's {theirs:.5g} ({theirs / ours - 1:+.1%})"
        facts["perplexity"] = Figure(ours, words)
    return Facts(facts)


def _parting(entry: Entry) -> Iterator[str]:
    if parting := entry["parting"]:
        yield f"parts at step {parting['step']}"
        yield f"the model takes {parting['token_text']}, by {float(parting['margin']):.3g} in logits"
        yield f"the reference {parting['reference_token_text']}, by {float(parting['reference_margin']):.3g}"
    else:
        yield "differs by the settings beside the two models, and not by their logits"
    if (words := entry["reference_text"]) is not None:
        yield from textwrap.wrap(f'its text: "{text.printable(words)}"', WIDTH)


def _snr(value: float) -> str:
    return spell_figure("snr_db", None if value == -math.inf else value)
