"""A recurrent layer whose steps tracing has written out one by one."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from lar.remedies.editor import Change, Editor
from lar.remedies.remedy import GraphRemedy
from lar.remedies.speed.recurrent.cells import LAST_STEPS, Cell, cells_giving
from lar.remedies.speed.recurrent.kernel import have_fixed_batch, run_over
from lar.remedies.speed.tools.building import along
from lar.remedies.speed.tools.sizes import same_shape
from lar.remedies.tools.indices import integers
from lar.remedies.tools.ir_graphs import bodies_of, is_read

MIN_STEPS = 3


class UnrolledCells(GraphRemedy):
    name = "unrolled-cells"
    cause = "An LSTM, GRU or RNN is unrolled, with many small kernels for each step."
    cure = "The steps become one LSTM, GRU or RNN."
    order = 31  # `piece-by-piece` then drops the cutting and the joining of the steps.

    def rewrite(self, editor: Editor) -> Iterator[Change]:
        # One layer's results are the next one's inputs, so each replacement needs a new search.
        while editor.opset >= 11 and (chain := next(filter(_is_layer, _chains(editor)), None)):
            yield _replace(editor, chain)


def _chains(editor: Editor) -> Iterator[list[Cell]]:
    """Yield the runs of cells that have the same weights, and hand on their states."""
    ending_in: dict[tuple[object, ...], list[list[Cell]]] = {}
    for node in editor.nodes(*LAST_STEPS):
        for cell in cells_giving(editor, node.outputs[0]):
            earlier = ending_in.get((node.graph, *cell.states), [])
            chain = next((chain for chain in earlier if chain[0].is_like(cell)), [])
            if chain:
                earlier[:] = [other for other in earlier if other is not chain]
            ending_in.setdefault((node.graph, *cell.results), []).append([*chain, cell])
    return (chain for chains in ending_in.values() for chain in chains)


def _is_layer(chain: Sequence[Cell]) -> bool:
    """Return whether the inputs can be stacked before the first step, which a decoder's cannot."""
    if len(chain) < MIN_STEPS or not all(same_shape(cell.x, chain[0].x) for cell in chain):
        return False
    if not any(map(is_read, chain[-1].results)):
        return False
    behind, waiting = set[ir.Value](), [cell.x for cell in chain]
    while waiting:
        if (value := waiting.pop()) not in behind:
            behind.add(value)
            if node := value.producer():
                inner = [each for body in bodies_of(node) for each in body.all_nodes()]
                waiting += (source for each in (node, *inner) for source in each.inputs if source)
    return behind.isdisjoint(result for cell in chain for result in cell.results)


def _replace(editor: Editor, chain: Sequence[Cell]) -> Change:
    op, first, graph = editor.op, chain[0], chain[0].results[0].graph
    assert graph is not None
    steps = op.Concat(*(along(editor, "Unsqueeze", cell.x, [0]) for cell in chain), axis=0)
    is_filled, width = have_fixed_batch(first.x, *first.states), len(first.gates[0][1])
    every, *last = run_over(editor, first, steps, first.states, is_filled)
    if not is_filled:  # Shape inference has lost the sizes.
        every = op.Reshape(every, integers(len(chain), 0, width))
    # The last comes first, as each replacement frees the results that only later steps have read.
    hidden = [(cell.results[0], op.Gather(every, np.int64(step))) for step, cell in enumerate(chain)]
    pairs = [hidden[-1], *zip(chain[-1].results[1:], last[1:], strict=True), *reversed(hidden[:-1])]
    shape, nodes = chain[-1].results[0].shape, list[str]()
    for old, new in pairs:
        if is_read(old):
            old.shape = shape  # All are now known to be alike, as the next layer needs them.
            nodes += editor.replace(old, new).nodes
    graph.sort()
    return Change(nodes)
