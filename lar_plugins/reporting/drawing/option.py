"""--dot, stage by stage."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from lar import EngineError, Iteration, LarError, Option, Result, Run, UsageError, hookimpl, text
from lar.files import open_whole, writing
from lar.graph import STAGE, Graph, Node
from lar.profiles import tabulate_operators
from lar.tensors import Value
from lar_plugins.reporting.drawing import layout
from lar_plugins.reporting.drawing.compose import Composer
from lar_plugins.reporting.drawing.dot import to_dot
from lar_plugins.reporting.drawing.marks import Marks
from lar_plugins.reporting.drawing.schedule import Schedule
from lar_plugins.reporting.drawing.shapes import ShapeProbe, find_shapes, telling_inputs
from lar_plugins.reporting.drawing.sketch import Sketch

EXAMPLE_RANGE = 200


class Drawing(Option):
    flavours = ("mdl",)

    def __init__(self, rendered: Sequence[str]) -> None:
        self._rendered = rendered
        self._choice: tuple[Schedule, list[Node]] | None = None
        self._is_due = True

    def lar_after_load(self, run: Run) -> None:
        self._model = run.graph_model
        for ending in ("dot", *self._rendered):
            run.claim("dot", _path(run, ending))
        run.cleanup.push(lambda _, error, __: self._draw_wreck(run, error))

    def lar_after_outspec(self, run: Run) -> None:
        self._choice = self._choose(run, self._graph(run))

    # Around the others, to show what they have found.
    @hookimpl(wrapper=True)
    def lar_after_run(self, run: Run) -> Generator[None, Any, Any]:
        results = yield
        if self._choice:
            self._draw(run, telling_inputs(run))
        return results

    def _graph(self, run: Run) -> Graph:
        written = self._model.graph
        if run.flags["dot_graph"] == "original":
            return written
        if any(node.meta[STAGE] is not None for node in written.main.nodes):
            run.note("--dot draws the graph as written, as each device optimises its own part")
            return written
        try:
            return self._model.timed_graph
        except EngineError:
            run.note("--dot draws the graph as written, as the engine cannot save the one that it runs")
            return written

    def _choose(self, run: Run, graph: Graph) -> tuple[Schedule, list[Node]]:
        schedule, name = Schedule(graph), run.flags["dot_around"]
        if name is None:
            return schedule, schedule.between(run.flags["start_op"] or 0, run.flags["end_op"])
        if centres := schedule.find(name):
            return schedule, schedule.around(centres, run.flags["dot_radius"])
        written = self._model.graph
        known = [*(node.name for node in written.nodes), *(t.name for t in written.tensors.values())]
        if name not in known:
            raise UsageError(
                f"--dot_around: the model has no node or tensor {name!r}", *text.suggestion(name, known)
            )
        if graph is written:
            raise UsageError(f"--dot_around: no operator reads {name}")
        raise UsageError(f"--dot_around: the engine has optimised {name} away", "Add --dot_graph original.")

    def _draw_wreck(self, run: Run, error: BaseException | None) -> None:
        """Draw a model that the engine has refused, as that is the one that its user wants to look at."""
        if self._is_due and isinstance(error, EngineError):
            with suppress(LarError):  # The engine's error is the one to tell.
                self._choice = self._choose(run, self._model.graph)
                self._draw(run, None, self._named(run, error))

    def _named(self, run: Run, error: EngineError) -> EngineError:
        """Return the error with its node's name, from lar's copy of the graph if the node has none."""
        if error.nodes and not error.nodes[-1]:
            try:
                watch = self._model.watch(ShapeProbe(self._model.graph.main.outputs))
                watch.read(Iteration(0, run.inputs.sets[0]))
            except EngineError as again:
                return again
        return error

    def _draw(self, run: Run, inputs: Mapping[str, Value] | None, error: EngineError | None = None) -> None:
        assert self._choice
        self._is_due = False
        (schedule, nodes), model = self._choice, self._model
        marks = _marks(run, schedule.graph, inputs)
        if error:
            marks.add_error(error)
        is_written = schedule.graph is model.graph
        which = "as written" if is_written else f"as onnxruntime runs it on {run.engine.device.name}"
        count = text.count(len(schedule.places), "operator")
        count = count if len(nodes) == len(schedule.places) else f"{len(nodes):,} of {count}"
        shapes = find_shapes(model, schedule.graph, nodes, inputs)
        sketch = Composer(schedule, nodes, marks, shapes, run.inputs.carried).compose(
            model.path.name, f"{count}, {which}"
        )
        files = [self._write(run, "dot", to_dot(sketch).encode())]
        run.report["dot"] = {
            "graph": "original" if is_written else "optimized",
            "operator_count": len(nodes),
            "files": files,
        }
        if self._rendered and not run.interrupted:
            files += map(partial(self._write, run), self._rendered, self._render(sketch, files[0]))
        run.add_result(
            Result("dot", "Drawing", f"{sketch.subtitle}, written to {', '.join(map(str, files))}")
        )

    def _render(self, sketch: Sketch, source: Path) -> list[bytes]:
        try:
            return layout.render([sketch], self._rendered)
        except UsageError as error:
            error.details += [
                f"{source} is written. To render a part, add --start_op 0 --end_op {EXAMPLE_RANGE},",
                "or --dot_around NAME with a small --dot_radius.",
            ]
            raise

    def _write(self, run: Run, ending: str, content: bytes) -> Path:
        path = _path(run, ending)
        with writing(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
        with open_whole(path) as file:
            file.write(content)
        return path


def _path(run: Run, ending: str) -> Path:
    return Path(run.flags["dot"], f"{run.model.path.stem}.{ending}")


def _marks(run: Run, graph: Graph, inputs: Mapping[str, Value] | None) -> Marks:
    marks, profile = Marks(graph, run), run.report.get("profile") or run.report.get("benchmark")
    kernels = profile["operators"] if profile and "phases" not in profile else []
    if kernels:
        marks.add_times(kernels)
    if not run.engine.device.is_cpu:
        if not kernels and inputs is not None:
            kernels = tabulate_operators(run.model.profile([inputs], 0))
        marks.add_fallbacks(run, kernels)
    return marks
