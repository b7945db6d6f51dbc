"""The sizes that work, for the report, the terminal and the page."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from lar import text
from lar.page import Section, Table
from lar.results.page_parts import VerdictLine, coverage_of

if TYPE_CHECKING:
    from lar_plugins.checks.dims.rules import AxisVerdict

CHECK = "check_dims"
HEAD = ("dimension", "works at", "because")

Entry = Mapping[str, Any]


def spell_sizes(sizes: Mapping[str, int]) -> str:
    return text.listing([f"{name}={size}" for name, size in sizes.items()], 6)


def entry(verdict: "AxisVerdict") -> dict[str, Any]:
    axis, pattern, fault, reasons = verdict
    return {
        "name": axis.name,
        "tied_to": [dim.name for dim in axis.dims[1:]],
        "status": "frozen" if fault else "rule" if reasons else "free",
        "working": axis.working,
        "breaking": axis.breaking,
        **(pattern._asdict() if pattern else dict.fromkeys(("least", "step", "greatest"))),
        "reasons": list(reasons) * (not fault),
    }


def fixed_entry(name: str, size: int) -> dict[str, Any]:
    """Return that of a dimension that is free in name only."""
    tried = {"working": [size], "breaking": [], "least": size, "step": 1, "greatest": size}
    return {
        "name": name,
        "tied_to": [],
        "status": "rule",
        **tried,
        "reasons": ["the weights are made for it"],
    }


def render(results: Entry, passed: str) -> list[str]:
    return [f"{CHECK}: {_headline(results, passed)}", *text.table(_table(results))]


def section(report: Entry) -> Section:
    results = report[CHECK]
    verdict = VerdictLine(f"{CHECK}: {_headline(results, coverage_of(report, CHECK).passed)}")
    return Section(
        CHECK, "Free dimensions", [verdict, Table(list(HEAD), list(map(_row, results["dims"])))], rank=42
    )


def _headline(results: Entry, passed: str) -> str:
    dims, runs = results["dims"], text.count(results["runs"], "run")
    counted = text.count(len(dims), "dimension")
    if not results["passed"]:
        wrong = sum(dim["status"] == "frozen" for dim in dims)
        return f"FAILED, {wrong} of {counted} not free, in {runs}" if wrong else f"FAILED, in {runs}"
    ruled = sum(dim["status"] == "rule" for dim in dims)
    return f"{passed}, {counted} in {runs}" + f", {ruled} with a rule" * bool(ruled)


def _table(results: Entry) -> Iterator[tuple[str, ...]]:
    rows = list(map(_row, results["dims"]))
    width = 3 if any(row[2] for row in rows) else 2
    yield from (row[:width] for row in [HEAD] * bool(rows) + rows)


def _row(dim: Entry) -> tuple[str, str, str]:
    return " = ".join([dim["name"], *dim["tied_to"]]), _spell_working(dim), "; ".join(dim["reasons"])


def _spell_working(dim: Entry) -> str:
    least, step, greatest, working = dim["least"], dim["step"], dim["greatest"], dim["working"]
    if least is None or least == greatest:
        return "only " + text.listing(list(map(str, working)), 6) if working else "no size that was tried"
    if step == 1:
        series = (
            f"{least:,} to {greatest:,}" if greatest else "any size" if least == 1 else f"{least:,} or more"
        )
    else:
        series = f"multiples of {step}" if least % step == 0 else f"every {step} sizes"
        series += f" from {least:,}" * (least != step) + (f" up to {greatest:,}" if greatest else "")
    return series if greatest else f"{series} (tried up to {working[-1]:,})"
