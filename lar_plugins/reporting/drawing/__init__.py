"""--dot: the graph as a picture. A report also keeps the part round each finding, for its page."""

from collections.abc import Generator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from lar import Flags, GraphModel, Option, Run, UsageError, hookimpl
from lar.extras import require
from lar.flags import Trait, choice, integer

if TYPE_CHECKING:
    from lar.page import Section

FORMATS = ("svg", "pdf")


def lar_add_flags(flags: Flags) -> None:
    flags.add_output("dot", "Draw the graph, as DIR/MODEL.dot.", kind="folder", traits=Trait.DRIVER)
    add_value = partial(flags.add_value, traits=Trait.DRIVER)
    add_value(
        "dot_graph",
        "optimized draws the kernels that really run; original, the model as written.",
        metavar="WHICH",
        parse=choice("optimized", "original"),
        default="optimized",
    )
    add_number = partial(add_value, metavar="N", parse=integer(0))
    add_number("start_op", "Draw from the operator with this number, counted from 0.")
    add_number("end_op", "Stop before the operator with this number.")
    add_value("dot_around", "Draw what is near this node or tensor.", metavar="NAME")
    add_number("dot_radius", "How many edges away --dot_around reaches.", default=3)
    for ending in FORMATS:
        flags.add_switch(
            f"compile_{ending}", f"Render the drawing as {ending.upper()} too.", traits=Trait.DRIVER
        )


def lar_create_option(flags: Flags) -> Option | None:
    rendered = [ending for ending in FORMATS if flags[f"compile_{ending}"]]
    given = [*flags.as_given("dot_graph", "start_op", "end_op", "dot_around", "dot_radius")]
    if not flags["dot"]:
        if idle := [*given, *(f"compile_{ending}" for ending in rendered)]:
            raise UsageError(f"--{idle[0]} does nothing without --dot DIR")
        return None
    if "dot_around" in given and {"start_op", "end_op"} & {*given}:
        raise UsageError("--dot_around excludes --start_op and --end_op")
    if "dot_radius" in given and "dot_around" not in given:
        raise UsageError("--dot_radius does nothing without --dot_around")
    if flags["end_op"] is not None and flags["end_op"] <= (flags["start_op"] or 0):
        raise UsageError("--end_op must be above --start_op, as the operator at --end_op is left out")
    for ending in rendered:
        require("pygraphviz", f"--compile_{ending}")
    from lar_plugins.reporting.drawing.option import Drawing

    return Drawing(rendered)


@hookimpl(wrapper=True)
def lar_after_run(run: Run) -> Generator[None, Any, Any]:
    results = yield
    has_place = any(finding.node or finding.tensor for finding in run.findings)
    if has_place and isinstance(run.model, GraphModel) and run.flags.given_with(Trait.REPORT):
        from lar_plugins.reporting.drawing.findings import sketch_findings

        sketch_findings(run, run.model)
    return results


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.reporting.drawing.page import sections

    return list(sections(report))
