"""The figures of the outputs, for the terminal and for the page."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from lar import text
from lar.judging.outputs import FIGURE_OF, is_cache, spell_figure
from lar.page import Block, Column, Table

ROWS_SHOWN = 5

Entry = Mapping[str, Any]


def spell_rule(section: Mapping[str, Any], tolerance: str) -> str:
    """Return the flags that the verdict rests on."""
    gates = spell_gates(section["gates"])
    by_tolerance = not (gates and section["outputs_only"]) or any(
        "tolerance" in output["judged_by"] for output in section["outputs"]
    )
    return " ".join([*gates, *[tolerance] * by_tolerance])


def render_outputs(outputs: Sequence[Entry]) -> list[str]:
    """Return the lines of the outputs' table.

    `outputs` are the worst first. A cache takes one row, with the figures of its worst tensor.
    """
    caches = [output for output in outputs if is_cache(output["name"])]
    folded = {output["name"] for output in caches[1:]}
    shown = [output for output in outputs if output["name"] not in folded]
    has_classes = any(map(_has_classes, shown[:ROWS_SHOWN]))
    rows = [("max abs", "max rel", "cosine", "SNR", *("top-1", "KL") * has_classes, "output")]
    for output in shown[:ROWS_SHOWN]:
        label = output["name"]
        if folded and output is caches[0]:
            label = f"{label}, the worst of {len(caches):,} in the cache"
        classes = [
            spell_figure(figure, output[figure] if _has_classes(output) else None)
            for figure in ("top1_agreement", "kl") * has_classes
        ]
        rows.append((*_errors(output), spell_figure("snr_db", output["snr_db"]), *classes, label))
    lines = text.table(rows, right=range(len(rows[0]) - 1)) if shown else []
    if len(shown) > ROWS_SHOWN:
        lines.append(f"  and {len(shown) - ROWS_SHOWN:,} more outputs; --report lists all")
    return lines


def outputs_blocks(section: Mapping[str, Any]) -> Iterator[Block]:
    """Yield what a check's section of the page says of its gates, its coverage and the outputs."""
    outputs, coverage = section["outputs"], section["coverage"]
    if section["gates"]:
        yield f"The gates: {' '.join(spell_gates(section['gates']))}."
    if coverage["items_checked"] < coverage["items"]:
        yield f"Only {coverage['items_checked']:,} of {text.count(coverage['items'], 'item')} were checked."
    titles = zip(("SNR", "top-1 agreement", "KL"), FIGURE_OF.values(), strict=True)
    figures = [Column(title, partial(spell_figure, figure)) for title, figure in titles]
    errors = [
        Column("max abs", "{:.3g}".format),
        Column("max rel", "{:.3g}".format),
        Column("cosine", "{:.6f}".format),
    ]
    rows = [
        (
            output["name"],
            output["passed"],
            ", ".join(output["judged_by"]) or "nothing",
            output["snr_db"],
            *(output[figure] if _has_classes(output) else None for figure in ("top1_agreement", "kl")),
            *(output[key] for key in ("max_abs_error", "max_rel_error", "cosine")),
        )
        for output in outputs
    ]
    yield Table(["output", "passed", "judged by", *figures, *errors], rows, "Outputs, the worst first")


def spell_gates(bounds: Mapping[str, float]) -> list[str]:
    return [f"--{gate} {bound:g}{'%' * (gate == 'min_agreement')}" for gate, bound in bounds.items()]


def _has_classes(output: Entry) -> bool:
    is_wanted = output["is_scores"] or {"min_agreement", "max_kl"}.intersection(output["judged_by"])
    return bool(is_wanted) and output["top1_agreement"] is not None


def _errors(output: Entry) -> list[str]:
    errors = (
        "-" if output[key] is None else f"{output[key]:.3g}" for key in ("max_abs_error", "max_rel_error")
    )
    return [*errors, "-" if output["cosine"] is None else f"{output['cosine']:.6f}"]
