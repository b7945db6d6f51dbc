"""Exact rewrites before a conversion, after which no weight is an input, is computed, or is scaled later."""

from collections.abc import Iterable, Mapping, Sequence

from lar.experiment.drafts import WeightStore, as_graph
from lar.graph import Graph
from lar.remedies.remedy import Remedy
from lar.remedies.speed.constants.fold_constants import FoldConstants
from lar.remedies.speed.loops.carried_constants import CarriedConstants
from lar.remedies.speed.products.einsum import EinsumAsMatMul
from lar.remedies.speed.scales.scale_after_layer import ScaleAfterLayer
from lar.remedies.speed.weights_as_inputs import WeightsAsInputs
from lar.remedies.working_copy import WorkingCopy
from lar.tensors import Value

FREEING = (WeightsAsInputs, CarriedConstants)
"""After these, no weight is an input of the model or of a Loop."""
FOLDING = (FoldConstants, EinsumAsMatMul, ScaleAfterLayer)
"""After these, each layer reads a stored weight that holds all of its scales, as a quantiser needs."""


def prepared(
    graph: Graph,
    remedies: Iterable[type[Remedy]],
    store: WeightStore,
    input_sets: Sequence[Mapping[str, Value]] = (),
) -> Graph:
    """Return the graph after these remedies. No race decides on them, as they are not for speed here."""
    model = WorkingCopy.of_graph(graph, store)
    model.input_sets, model.is_portable = input_sets, True
    changes = [change for remedy in remedies for change in remedy().apply(model)]
    return as_graph(model.proto, graph) if changes else graph
