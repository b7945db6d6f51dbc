"""The sizes that work, as data for the report and as a Result."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lar import Result, Verdict, text
from lar.results import Coverage, Table

if TYPE_CHECKING:
    from lar_plugins.checks.dims.rules import AxisVerdict

CHECK, TITLE = "check_dims", "Free dimensions"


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
        **(pattern._asdict() if pattern else dict.fromkeys(("least", "step", "greatest", "margins"))),
        "reasons": [] if fault else list(reasons),
    }


def fixed_entry(name: str, size: int) -> dict[str, Any]:
    """Return the entry of a dimension that is free in name only."""
    tried = {"working": [size], "breaking": [], "least": size, "step": 1, "greatest": size, "margins": (0, 0)}
    return {
        "name": name,
        "tied_to": [],
        "status": "rule",
        **tried,
        "reasons": ["the weights are made for it"],
    }


def describe(data: Mapping[str, Any], coverage: Coverage) -> Result:
    """Return the Result of the check's data in the report."""
    dims, runs = data["dims"], text.count(data["runs"], "run")
    counted = text.count(len(dims), "dimension")
    if not data["passed"]:
        frozen = [dim["name"] for dim in dims if dim["status"] == "frozen"]
        summary = f"some sizes break the model, in {runs}"
        if frozen:
            summary = f"{len(frozen)} of {counted} not free ({text.listing(frozen, 3)}), in {runs}"
    else:
        summary = "; ".join([f"{counted} in {runs}", *_spell_rules(dims)])
    rows = [
        (" = ".join([dim["name"], *dim["tied_to"]]), _spell_working(dim), "; ".join(dim["reasons"]) or None)
        for dim in dims
    ]
    table = Table(["dimension", "works at", "because"], rows, brief=len(rows))
    verdict = Verdict.PASSED if data["passed"] else Verdict.FAILED
    return Result(CHECK, TITLE, summary, [table], verdict=verdict, coverage=coverage, data=data, rank=42)


def _spell_rules(dims: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return words such as `height, width: multiples of 32` for each rule that limits a size."""
    by_rule: dict[str, list[str]] = {}
    for dim in (dim for dim in dims if dim["status"] == "rule"):
        by_rule.setdefault(_spell_working(dim).partition(" (tried")[0], []).append(dim["name"])
    by_rule.pop("any size", None)
    return [f"{text.listing(names, 3)}: {rule}" for rule, names in by_rule.items()]


def _spell_working(dim: Mapping[str, Any]) -> str:
    least, step, greatest, working = dim["least"], dim["step"], dim["greatest"], dim["working"]
    if least is None or least == greatest:
        return "only " + text.listing(list(map(str, working)), 6) if working else "no size that was tried"
    if step == 1 and greatest:
        return f"{least:,} to {greatest:,}"
    if step == 1:
        series = "any size" if least == 1 else f"{least:,} or more"
    else:
        series = f"multiples of {step}" if least % step == 0 else f"every {step} sizes"
        if least != step:
            series += f" from {least:,}"
        if any(margins := dim.get("margins") or ()):
            sides = (f"{n} {side}" for n, side in zip(margins, ("less", "more"), strict=True) if n)
            series += f", or up to {' or '.join(sides)}" + ("," if greatest else "")
    return f"{series} up to {greatest:,}" if greatest else f"{series} (tried up to {working[-1]:,})"
