"""Keeping the graph round each finding in the report, which is all that a page is made from."""

from dataclasses import asdict
from itertools import chain

from lar import GraphModel, Run
from lar.graph import Node
from lar_plugins.reporting.drawing.compose import Composer
from lar_plugins.reporting.drawing.marks import Marks, has_culprit
from lar_plugins.reporting.drawing.schedule import Schedule
from lar_plugins.reporting.drawing.shapes import find_shapes, telling_inputs

MAX_SKETCHES = {"error": 8, "warning": 3}
"""A finding gets none once there are this many."""
RADIUS = 3
MAX_OPERATORS = {"error": 11, "warning": 2}


def sketch_findings(run: Run, model: GraphModel) -> None:
    schedule, marks = Schedule(model.graph), Marks(model.graph, run)
    chosen: dict[int, list[Node]] = {}
    for number, finding in sorted(enumerate(run.findings), key=lambda pair: pair[1].severity != "error"):
        if len(chosen) >= MAX_SKETCHES[finding.severity]:
            continue
        nodes, tensors = marks.culprits(finding) if has_culprit(finding) else ([], [])
        centres = [n for n in nodes if n in schedule.places] or [n for t in tensors for n in schedule.at(t)]
        near = schedule.around(centres, RADIUS, MAX_OPERATORS[finding.severity])
        if near and near not in chosen.values():
            chosen[number] = near
    if not chosen:
        return
    shapes = find_shapes(model, model.graph, chain(*chosen.values()), telling_inputs(run))
    run.report["sketches"] = [
        {
            "finding": number,
            "sketch": asdict(Composer(schedule, nodes, marks, shapes, run.inputs.carried).compose()),
        }
        for number, nodes in chosen.items()
    ]
