"""The error along the graph, on the page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lar import text
from lar.analysis.by_module import summary as by_module
from lar.analysis.output_table import outputs_blocks
from lar.graph.modules import placed
from lar.page import Block, Chart, Column, Facts, Section, Series, Table
from lar_plugins.checks.compare import quality_summary

FIGURES = ("max_abs_error", "max_rel_error", "cosine", "snr_db")


def section(results: Mapping[str, Any]) -> Section:
    return Section("compare", "Comparison", list(_blocks(results)), rank=41)


def _blocks(results: Mapping[str, Any]) -> Iterator[Block]:
    tensors = results["tensors"]
    if outputs := results.get("outputs"):  # A report of the first release has none.
        yield from outputs_blocks(results)
    for output in (output for output in outputs or () if "perplexity" in output):
        yield Facts({label.strip(): words for label, words in quality_summary.figures(output)})
    if texts := results.get("generation"):
        yield Table(["", "the two texts"], list(quality_summary.partings(texts, len(texts))))
    if variants := results.get("input_variants"):
        tried = [(v["purpose"], v["detail"], v["reason"] or "compared") for v in variants]
        yield Table(["with", "sizes", "result"], tried, "Further generated inputs")
    if outputs and results["outputs_only"]:
        if all(tensor["is_output"] for tensor in tensors):
            return
        yield "The inner tensors were measured too, but they have no part in the verdict."
    if results.get("modules"):
        yield from by_module.blocks(results)
    wrong = sum(not tensor["passed"] for tensor in tensors)
    exact = sum(tensor["max_abs_error"] == 0 for tensor in tensors)
    yield (
        f"{text.count(len(tensors), 'tensor')} compared with {results['reference']}: {wrong:,} over the "
        f"tolerance, and {exact:,} exact. {len(results['skipped']):,} were skipped, and "
        f"{len(results['unmatched']):,} fused away, folded or not in both."
    )
    if exact < len(tensors):
        yield _chart(tensors, results.get("maxerr"))
    columns: list[Column | str] = ["place", "tensor", "from", "passed", "max abs", "max rel", "cosine"]
    rows: list[tuple[Any, ...]] = [
        (
            place,
            placed(tensor, "name"),
            tensor["op_type"],
            tensor["passed"],
            *(tensor[key] for key in FIGURES),
        )
        for place, tensor in enumerate(tensors)
    ]
    yield Table([*columns, Column("SNR", lambda snr: f"{snr:.1f} dB")], sorted(rows, key=lambda row: row[3]))


def _chart(tensors: Sequence[Mapping[str, Any]], maxerr: float | None) -> Chart:
    key = "max_abs_error" if maxerr is None else "max_rel_error"

    def series(name: str, passed: bool) -> Series:
        chosen = {place: tensor for place, tensor in enumerate(tensors) if tensor["passed"] == passed}
        errors = [float("inf" if tensor[key] is None else tensor[key]) for tensor in chosen.values()]
        labels = [
            f"{t['name']}: {t['mismatch'] or f'{e:.3g}'}"
            for t, e in zip(chosen.values(), errors, strict=True)
        ]
        return Series(name, list(chosen), errors, labels=labels, is_alarming=not passed)

    return Chart(
        "Error along the graph",
        [series("within the tolerance", True), series("over it", False)],
        x_title="tensors, in the order of the graph",
        y_title="greatest absolute error" if maxerr is None else "greatest relative error",
        is_log=True,
        levels={f"--maxerr {float(maxerr):g}": float(maxerr)} if maxerr else {},
    )
