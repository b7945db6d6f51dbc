"""Making a case of an error of the engine's: the node that failed, or the fewest that fail the optimiser."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from lar import EngineError, Iteration, LarError, Run, text
from lar.experiment.reruns import run_again
from lar.experiment.searches import inputs_of, reachable, shrink, values_of
from lar.files import OutputFolder
from lar.graph import Node, Tensor, extract, foldable_nodes
from lar.graph.protos import INFERENCE_ERRORS, forget_shapes
from lar.runner.failure import EngineFailure
from lar.tensors import Value
from lar_plugins.checks.repro.case import MODEL, CutModel, write
from lar_plugins.checks.repro.result import confirmed, give_up
from lar_plugins.checks.repro.trials import as_argument, trials_for


def reproduce(run: Run, failure: EngineFailure | None) -> dict[str, Any]:
    """Write a case of the error, and return the data for the report."""
    if not (failure and failure.inputs is not None and (failure.node or failure.working_level)):
        return give_up(run, "the engine's error could not be traced to any node of the model")
    return _Search(run, failure).run() or give_up(run, "no part of the model shows the engine's error again")


class _Search:
    def __init__(self, run: Run, failure: EngineFailure) -> None:
        self._run, self._model, self._failure = run, run.graph_model, failure
        self._path: Path = run.flags["repro"]
        self._inputs = failure.inputs or {}
        self._trials = [trial for trial in trials_for(run) if not trial.objects]
        self._foldable = foldable_nodes(self._model.graph)
        self._verdicts: dict[tuple[Node, ...], bool] = {}
        self._smallest: Sequence[Node] = ()
        self._section: dict[str, Any] | None = None

    def run(self) -> dict[str, Any] | None:
        """Leave the smallest case in the folder, and describe it."""
        failure = self._failure
        if failure.node and not failure.working_level and self._shows([failure.node], failure.values):
            return self._section
        # Where the error first shows, and then how little before that it takes.
        shrink([node for node in self._model.graph.main.nodes if node not in self._foldable], self._shows_run)
        if self._smallest:
            shrink(self._smallest[::-1], self._shows_run)
        return self._section

    def _shows_run(self, chosen: Sequence[Node]) -> bool:
        """Try these nodes of the main graph, with those that make weights for them."""

        def makers(node: Node) -> Iterator[Node | None]:
            return (t.producer for t in node.needs if t.producer in self._foldable and not t.is_fixed)

        nodes = tuple(sorted(reachable(chosen, makers), key=lambda node: node.position))
        if nodes not in self._verdicts:
            self._verdicts[nodes] = False
            with suppress(EngineError):  # Their inputs come after the node that fails.
                needed, iteration = inputs_of(nodes, self._inputs), Iteration(0, dict(self._inputs))
                self._verdicts[nodes] = self._shows(nodes, values_of(self._model, needed, iteration))
        return self._verdicts[nodes]

    def _shows(self, nodes: Sequence[Node], values: Mapping[Tensor, Value]) -> bool:
        """Run lar on the nodes. The smallest case so far that shows the error stays in the folder."""
        self._run.console.debug(f"repro: trying {text.count(len(nodes), 'node')}")
        needed = inputs_of(nodes, self._inputs)
        if not all(tensor in values for tensor in needed):
            return False
        inputs = {tensor: values[tensor] for tensor in needed}
        for model in self._declarations(nodes, inputs):
            with OutputFolder(self._path) as folder:
                case = CutModel(nodes, inputs, {MODEL: (self._model.graph, model)})
                write(case, folder, [applied.name for applied in self._model.applied_passes])
                entry = "" if inputs else MODEL  # Without inputs, the folder is no model-zoo folder.
                for trial in (t for t in self._trials if self._fails_alike(folder.draft / entry, t.flags)):
                    if not 0 < len(self._smallest) <= len(nodes):
                        _, size = folder.commit(kind="repro", engine_error=self._failure.as_json())
                        words = [as_argument(self._path / entry), *trial.words({})]
                        self._smallest, self._section = nodes, confirmed(self._path, nodes, size, words)
                    return True
        return False

    def _declarations(
        self, nodes: Sequence[Node], inputs: Mapping[Tensor, Value]
    ) -> Iterator[onnx.ModelProto]:
        """Yield the nodes as a model, with its inputs declared in different ways.

        Some fusions need the inputs' sizes, but those can move an error from the run to the load.
        """
        graph, inside = self._model.graph, set(nodes)
        made = (tensor for node in nodes for tensor in node.outputs)
        read = {tensor for node in nodes for tensor in node.needs}
        outputs = [t for t in made if t not in read or t in t.scope.outputs or not inside >= set(t.consumers)]
        yield extract(graph, nodes, inputs, outputs, is_sized=True)
        if self._failure.working_level:  # The optimiser may have trusted what the model declares.
            declared = extract(graph, nodes, inputs, outputs, is_sized=False)
            for info in (info for info in declared.graph.input if info.name in self._declared):
                info.CopyFrom(self._declared[info.name])
            yield declared
        yield extract(graph, nodes, inputs, outputs, is_sized=False)
        shapeless = extract(graph, nodes, inputs, outputs, is_sized=False)
        forget_shapes(shapeless.graph.input)
        yield shapeless

    @cached_property
    def _declared(self) -> dict[str, onnx.ValueInfoProto]:
        graph = self._model.graph.proto.graph
        with suppress(*INFERENCE_ERRORS):
            graph = onnx.shape_inference.infer_shapes(self._model.graph.proto).graph
        return {info.name: info for info in (*graph.value_info, *graph.input)}

    def _fails_alike(self, path: Path, flags: Mapping[str, Any]) -> bool:
        begun: list[Run] = []

        def run_once(inner: Run) -> None:
            inner.pace.iterations = 1
            begun.append(inner)

        with suppress(LarError):
            run_again(path, flags, (), run_once)
        ours, theirs = self._failure.as_json(), begun[0].report.get("engine_error") if begun else None
        return (
            theirs is not None
            and all(ours[key] == theirs[key] for key in ("stage", "reason"))
            and bool(ours["working_opt_level"]) == bool(theirs["working_opt_level"])
        )
