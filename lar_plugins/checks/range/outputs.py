"""The outputs that users really get: those of the timed, optimised run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from lar import EngineError, Finding, GraphModel, Iteration, ReproCase
from lar.graph import Graph, Tensor
from lar.tensors import Value
from lar_plugins.checks.range import failure
from lar_plugins.checks.range.extent import Extent, describe_limit, float_arrays_in
from lar_plugins.checks.range.origins import Spread, unconverted
from lar_plugins.checks.range.scan import Criteria, RangeScan


class OutputCheck:
    def __init__(self, model: GraphModel, graph: Graph, criteria: Criteria) -> None:
        """Choose the outputs to check. `graph` is the one that the probes watch."""
        self._model, self._graph, self._criteria = model, graph, criteria
        self._outputs = [tensor for tensor in model.graph.main.outputs if not criteria.ignores(tensor)]

    def offenders(self, outputs: Mapping[str, Value]) -> Iterator[tuple[Tensor, Extent]]:
        """Yield those that are out of range, as tensors of the graph as written."""
        for tensor in self._outputs:
            extent = Extent.of(float_arrays_in(outputs.get(tensor.key)))
            if not extent.within(self._criteria.limit):
                yield tensor, extent

    def describe(self, iteration: Iteration, output: Tensor) -> Finding:
        """Trace the failure to where it starts, or else tell of the output itself."""
        if not output.is_fixed and (finding := self._trace(iteration, output)):
            return finding
        if output.is_fixed:
            why = f"The model returns this {output.kind} as it is."
        elif self._graph.is_random:
            why = "That was in the timed run, whose random operators draw other numbers than the probed one."
        else:
            why = "That was in the timed run. No probe sees it start, so an earlier node may be at fault."
        finding = failure.describe_output(output, iteration.outputs[output.key], self._criteria.limit, why)
        # A part of the model cannot draw the timed run's numbers again, and a stored value needs no case.
        can_cut = not (output.is_fixed or self._graph.is_random)
        case = ReproCase(output, (), iteration, self._criteria.flags) if can_cut else None
        return replace(finding, iteration=iteration.index, repro_case=case)

    def _trace(self, iteration: Iteration, output: Tensor) -> Finding | None:
        """Probe the other graph: the optimised one or, as for a node that was folded, the one as written."""
        model, criteria, inputs = self._model, self._criteria, Iteration(iteration.index, iteration.inputs)
        if self._graph.is_random:
            return None
        try:
            graph = model.timed_graph if self._graph is model.graph else model.graph
            scan = RangeScan(model, graph, criteria)
            try:
                spread = Spread.of(scan.find_offenders(inputs))
            finally:
                scan.watch.rest()
        except EngineError:  # A provider that compiles its kernels cannot save them.
            return None
        end = graph.tensors.get(output.key)
        if not end or not (causes := spread.causes.get(unconverted(end))):
            return None
        first = next(origin for origin in spread.origins if origin in causes)
        finding = failure.describe(scan, spread, {}, first, inputs)
        healthy = describe_limit(criteria.limit)
        lines = [f"Through it, the output {output.label} of the timed run is not {healthy}."]
        if scan.is_optimized:
            lines.append("That happens only in the optimised model, so a lower --opt_level may avoid it.")
        case = failure.repro_case(scan, spread, first, inputs)
        data = {**finding.data, "output": output.name}
        return replace(finding, details=[*finding.details, *lines], data=data, repro_case=case)
