"""A comparison on the page: its verdict, the outputs, and the error along the graph."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import text
from lar.comparison.by_module import summary as by_module
from lar.graph.modules import placed
from lar.judging import computed_on
from lar.judging.output_table import outputs_blocks
from lar.page import Block, Chart, Column, Section, Series, Table
from lar.results.page_parts import VerdictLine, coverage_of, facts_of, first_error, sentences, tolerance_of
from lar_plugins.checks.compare import quality_summary, summary

FIGURES = ("max_abs_error", "max_rel_error", "cosine")
RANKED = 10
ADDED_SINCE_THE_FIRST_RELEASE = {
    **{key: [] for key in ("outputs", "outputs_on_one_side", "input_variants", "ignored", "harmless_masks")},
    "gates": {},
    "outputs_only": False,
}

Entry = Mapping[str, Any]


def section(report: Entry) -> Section:
    results = {**ADDED_SINCE_THE_FIRST_RELEASE, **report["compare"]}
    blocks = _of_graphs if "skipped" in results else _of_language_models
    return Section("compare", "Comparison", list(blocks(report, results)), rank=41)


def _of_language_models(report: Entry, results: Entry) -> Iterator[Block]:
    yield VerdictLine(quality_summary.verdict(results, tolerance_of(results), coverage_of(report, "compare")))
    yield from (facts_of(quality_summary.figures(output)) for output in results["outputs"])
    if texts := results.get("generation"):
        yield facts_of(quality_summary.partings(texts, len(texts)), "The two texts")
    yield from outputs_blocks(results)


def _of_graphs(report: Entry, results: Entry) -> Iterator[Block]:
    tensors, coverage = results["tensors"], coverage_of(report, "compare")
    yield VerdictLine(summary.verdict(results, tolerance_of(results), coverage))
    yield from sentences(
        [summary.extent(results, coverage), *computed_on.render(results), *summary.masks(results)]
    )
    if results["outputs"]:
        yield from outputs_blocks(results)
    if variants := results["input_variants"]:
        tried = [(v["purpose"], v["detail"] or None, v["reason"] or "compared") for v in variants]
        yield Table(["with", "sizes", "result"], tried, "Further generated inputs")
    if results.get("modules"):
        yield from by_module.blocks(results)
    if all(tensor["is_output"] for tensor in tensors) and results["outputs"]:
        return

    growing = summary.growing(tensors)[:RANKED]
    blamed = error["tensor"] if (error := first_error(report, "compare")) else None
    if any(tensor["max_abs_error"] != 0 for tensor in tensors):
        yield _chart(results, blamed, growing[: summary.ROWS_SHOWN])
    if growing:
        snr = [Column(title, summary.spell_snr) for title in ("SNR in", "SNR out")]
        steps = [
            (placed(t), t["op_type"], *map(_decibels, (t["input_snr_db"], t["output_snr_db"])))
            for t in growing
        ]
        yield Table(["node", "type", *snr], steps, "Where error grows most")
        if blamed:
            first = (
                "the output that fails" if results["outputs_only"] else "the first tensor over the tolerance"
            )
            yield f"The finding names {first}, {blamed}. The nodes above add most error, wherever they are."
    yield _table(results, blamed)


def _table(results: Entry, blamed: str | None) -> Table:
    def role(tensor: Entry) -> str | None:
        return (
            ", ".join(["output"] * tensor["is_output"] + ["in the finding"] * (tensor["name"] == blamed))
            or None
        )

    is_judged = not results["outputs_only"]
    ordered = sorted(results["tensors"], key=lambda t: (not role(t), is_judged and t["passed"]))
    rows = [
        (
            placed(t, "name"),
            role(t),
            t["op_type"],
            t["passed"] if is_judged else None,
            *(t[key] for key in FIGURES),
            _decibels(t["snr_db"]),
        )
        for t in ordered
    ]
    columns: list[Column | str] = ["tensor", "role", "from", "passed", "max abs", "max rel", "cosine"]
    return Table(
        [*columns, Column("SNR", summary.spell_snr)], rows, "Tensors: the outputs, then those that differ"
    )


def _chart(results: Entry, blamed: str | None, growing: Sequence[Entry]) -> Chart:
    tensors, maxerr, is_judged = results["tensors"], results.get("maxerr"), not results["outputs_only"]
    key = "max_abs_error" if maxerr is None else "max_rel_error"

    def series(name: str, chosen: Sequence[bool], **look: Any) -> Series:
        places = [place for place, is_chosen in enumerate(chosen) if is_chosen]
        errors = [float("inf" if tensors[n][key] is None else tensors[n][key]) for n in places]
        labels = [_label(tensors[place], error) for place, error in zip(places, errors, strict=True)]
        return Series(name, places, errors, labels=labels, **look)

    is_over = [is_judged and not tensor["passed"] for tensor in tensors]
    return Chart(
        "Error along the graph",
        [
            series(
                "within the tolerance" if is_judged else "measured, but not judged",
                [not over for over in is_over],
            ),
            series("over the tolerance", is_over, is_alarming=True),
            series("where error grows most", [any(t is g for g in growing) for t in tensors], style="rings"),
            series("an output", [tensor["is_output"] for tensor in tensors], style="rings"),
            series("in the finding", [t["name"] == blamed for t in tensors], style="rings", is_alarming=True),
        ],
        x_title=f"{text.count(len(tensors), 'tensor')}, in the order of the graph",
        y_title="greatest absolute error" if maxerr is None else "greatest relative error",
        is_log=True,
        levels={f"--maxerr {float(maxerr):g}": float(maxerr)} if maxerr and is_judged else {},
    )


def _decibels(stored: float | str | None) -> float | None:
    """Return a stored SNR as a number, so that its column can spell an infinite one."""
    return None if stored is None else float(stored)


def _label(tensor: Entry, error: float) -> str:
    return f"{tensor['name']}{', an output' * tensor['is_output']}: {tensor['mismatch'] or f'{error:.3g}'}"
