"""--expect and --output_shape, on the page."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar.comparison.by_module import summary as by_module
from lar.judging import computed_on
from lar.judging.output_table import outputs_blocks
from lar.page import Block, Column, Section, Table
from lar.results.page_parts import VerdictLine, coverage_of, sentences, tolerance_of
from lar_plugins.checks.expect import summary

ADDED_SINCE_THE_FIRST_RELEASE = {"outputs": [], "ignored": [], "gates": {}, "outputs_only": False}


def sections(report: Mapping[str, Any]) -> Iterator[Section]:
    if "expect" in report:
        yield Section("expect", "Expected values", list(_blocks(report)), rank=41)
    if "output_shape" in report:
        verdict = summary.shapes_verdict(report["output_shape"], coverage_of(report, "output_shape"))
        yield Section("output_shape", "Output shape", [VerdictLine(verdict)], rank=44)


def _blocks(report: Mapping[str, Any]) -> Iterator[Block]:
    results = {**ADDED_SINCE_THE_FIRST_RELEASE, **report["expect"]}
    yield VerdictLine(summary.verdict(results, tolerance_of(results), coverage_of(report, "expect")))
    yield from sentences([*summary.left_out(results), *computed_on.render(results)])
    if results["outputs"]:
        yield from outputs_blocks(results)
    if results.get("modules"):
        yield from by_module.blocks(results)
    if results["tensors"] and not results["outputs_only"]:
        keys = ("name", "passed", "max_abs_error", "max_rel_error", "cosine", "snr_db")
        rows = sorted(
            ([tensor[key] for key in keys] for tensor in results["tensors"]), key=lambda row: row[1]
        )
        snr = Column("SNR", lambda decibels: f"{decibels:.1f} dB")
        yield Table(["tensor", "passed", "max abs", "max rel", "cosine", snr], rows, "Tensors")
