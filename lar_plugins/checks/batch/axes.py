"""Telling the axis of a model's items from one that runs along a single item, as time does.

A name settles that. Otherwise the first axis is tried, and if its elements depend on each other, the graph
says whether they are meant to: they are if a recurrence, a filter or attention runs along the axis.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from lar import EngineError, FreeDim, InputMaker, Run
from lar.graph import Node, Tensor
from lar.inputs import names
from lar.inputs.frozen import FreezeFinder, Shapes, ancestors
from lar.inputs.items import partner_groups
from lar.inputs.trial import try_inputs
from lar.onnxfile.wiring import RECURRENT
from lar_plugins.checks.batch.layout import shape_of

NEAR = 64
GATHERING = ("Loop", "Scan", "TopK", "NonMaxSuppression", "Unique", "Scatter", "Gather", "Einsum")
"""Where an operator with one of these words first mixes the elements of an axis, that is its purpose."""
STATISTICS = ("Reduce", "Softmax", "Normalization", "DynamicQuantize", "CumSum", "Reshape", "Transpose")
"""These run over a wrong axis without any error, which the others cannot."""


class BatchAxis(NamedTuple):
    name: str
    axes: Mapping[str, int]
    """Its place in each input that has items."""
    dims: Sequence[FreeDim] = ()
    """A fixed batch has none."""
    is_sure: bool = False
    """Whether its name or the user says that it is the batch."""
    has_rival: bool = False
    """Whether a state may as well have the items along another axis, which is tried if this one fails."""


class AxisUse(NamedTuple):
    """An operator that runs along some axes of a tensor, and treats the items of another alike."""

    node: Node
    tensor: Tensor
    along: Sequence[int]
    items: int | None


class AxisSearch:
    def __init__(self, run: Run, maker: InputMaker) -> None:
        self._run, self._maker = run, maker
        self._ports = [port for port in run.model.visible.inputs if not port.containers]
        plain = {port.name for port in self._ports}
        self._dims = [dim for dim in maker.dims if any(name in plain for name, _ in dim.places)]
        self._readers_of: dict[str, tuple[list[AxisUse], list[AxisUse]]] = {}
        self._is_shared = False
        """Whether the first axes of several inputs meet, as those of queries and documents do."""
        self.absence = "no input has a batch"
        """The reason why there is no further candidate."""

    def candidates(self) -> Iterator[BatchAxis]:
        """Yield what may be the batch. The next is asked for only if `refutes` has ruled one out."""
        named = [dim for dim in self._dims if names.is_items(dim.name)]
        first = [dim for dim in self._dims if dim.is_batch and not _is_series(dim)]
        if named:
            unnamed = [dim for dim in first if not dim.is_named and _inputs([dim]).isdisjoint(_inputs(named))]
            yield self._free([*named, *unnamed], is_sure=True)
            first = named
        elif first:
            yield self._free(first)
        elif series := [dim for dim in self._dims if dim.is_batch]:
            self.absence = f"{series[0].name} runs along one item"
        else:
            yield from self._fixed()
        if self._is_shared and len(first) > 1:
            yield self._free(first[:1], is_sure=bool(named))
        others = (dim for dim in self._dims if not (named or dim.is_batch or _is_series(dim)))
        for dim in others if any(_is_recurrent(node) for node in self._finder.graph.nodes) else ():
            along, across = self._readers(dim)
            if across and not along:
                yield self._free([dim], is_sure=True)

    def refutes(self, axis: BatchAxis, mixer: Node | None) -> bool:
        """Return whether the elements along an axis rightly depend on each other, first at the `mixer`."""
        if mixer and self._sets_inputs_against_each_other(axis, mixer):
            self._is_shared = True
            return True
        if axis.is_sure or axis.has_rival:
            return axis.has_rival
        along = self._readers(axis.dims[0])[0] if axis.dims else self._fixed_readers(axis)
        # If the time lies where the operator expects its items, the two axes have been mixed up.
        mixed = [reader for dim in self._dims if _is_series(dim) for reader in self._readers(dim)[1]]
        if any(reader in mixed for reader in along) or (along and self._is_batch_first(axis)):
            return False
        node = along[0].node if along else None
        if mixer and not node:
            is_meant = _has_word(mixer, GATHERING) if axis.dims else not _has_word(mixer, STATISTICS)
            picks_one = mixer.op_type == "Gather" and mixer.needs[-1].is_fixed
            node = mixer if is_meant and not picks_one else None
        if node:
            self.absence = f"{axis.name} runs along one item, as {node.name} ({node.op_type}) reads it"
        return node is not None

    def takes_more(self, axis: BatchAxis) -> bool:
        """Return whether any one of an axis's dimensions may grow, though they fail together."""
        ones = {dim.name: 1 for dim in axis.dims}
        return len(ones) > 1 and any(self._runs_at(ones | {name: 3}) for name in ones)

    def _sets_inputs_against_each_other(self, axis: BatchAxis, mixer: Node) -> bool:
        read = {tensor.name for node in (*ancestors(mixer), mixer) for tensor in node.needs}
        dims = [dim for dim in axis.dims if not read.isdisjoint(_inputs([dim]))]
        return not self._is_shared and len(dims) > 1 and self._runs_at({dims[0].name: 3, dims[1].name: 2})

    def _is_batch_first(self, axis: BatchAxis) -> bool:
        """Return whether an input is declared as N items of so many steps, as in {N,20,8}."""
        shapes = (port.shape or () for port in self._ports if port.name in axis.axes)
        return any(len(s) == 3 and s[0] == "N" and isinstance(s[1], int) and s[1] > 1 for s in shapes)

    def _free(self, dims: Sequence[FreeDim], *, is_sure: bool = False) -> BatchAxis:
        dims, plain = [*dims, *self._partners(dims)], {port.name for port in self._ports}
        axes = {name: axis for dim in dims for name, axis in reversed(dim.places) if name in plain}
        return BatchAxis(dims[0].name, axes, dims, is_sure)

    def _partners(self, dims: Sequence[FreeDim]) -> Sequence[FreeDim]:
        """Return the dimensions of other inputs that must equal the batch, such as a recurrent state's."""
        if not (groups := partner_groups(dims, self._dims)):
            return []
        fitting = (g for g in ([], *groups) if self._runs_at(dict.fromkeys((d.name for d in (*dims, *g)), 3)))
        return next(fitting, [])

    def _fixed(self) -> Iterator[BatchAxis]:
        """Yield the first axis if the user names its size, or if the inputs and the outputs all have it."""
        shapes = {port.name: port.shape for port in self._ports if port.shape}
        # A state begins with its layers, so the other inputs say what the batch is.
        states = {name: s for name, s in shapes.items() if len(s) > 2 and names.is_state(name)}
        data = [s for name, s in shapes.items() if len(s) > 1 and name not in states] or shapes.values()
        given, main = self._run.inputs.batch_size, max(data, key=len, default=())
        size = given or (main[0] if len(main) > 1 else None)
        if size == 1:
            self.absence = "the batch is fixed at 1"
        if not isinstance(size, int) or size < 2:
            return
        outputs = [port.shape for port in self._run.model.visible.outputs if port.shape]
        firsts = [shape[0] for shape in outputs if isinstance(shape[0], int)]
        axes = {
            n: s.index(size)
            for n, s in shapes.items()
            if s[0] == size or s[1:3].count(size) == 1 < len(s) - 1
        }
        second = {name: 1 for name, shape in states.items() if shape[1] == size}
        if not (axes and (given or second or size in firsts or not firsts)):
            return
        if axes | second != axes:  # There are as many layers as items.
            yield BatchAxis("the first axis", axes, is_sure=bool(given), has_rival=True)
        yield BatchAxis("the first axis", axes | second, is_sure=bool(given))

    def _readers(self, dim: FreeDim) -> tuple[list[AxisUse], list[AxisUse]]:
        """Return the operators that run along a dimension, and those that have it for their items."""
        if dim.name not in self._readers_of:
            tied = [
                d.name for d in self._dims if d is dim or (d.is_batch and dim.is_batch and not d.is_named)
            ]
            size = max(4, self._maker.apart()[dim.name])
            one, other = (self._shapes(dict.fromkeys(tied, n)) for n in (size, 2 * size))

            def growth(tensor: Tensor, axis: int) -> int:
                return other[tensor][axis] - one[tensor][axis] if tensor in other else 0

            # An axis that grows faster has several items merged with their own time.
            along = _reading(self._all_readers(one), lambda t, axis: 0 < growth(t, axis) <= size)
            across = [r for r in self._all_readers(one) if r.items is not None and growth(r.tensor, r.items)]
            self._readers_of[dim.name] = along, across
        return self._readers_of[dim.name]

    def _fixed_readers(self, axis: BatchAxis) -> list[AxisUse]:
        shapes, (name, place) = self._shapes({}), next(iter(axis.axes.items()))
        size = (self._run.model.signature.settable[name].shape or ())[place]
        readers = (r for r in self._all_readers(shapes) if r.items is None or shapes[r.tensor][r.items] == 1)
        return _reading(readers, lambda tensor, axis: shapes[tensor][axis] == size)

    def _shapes(self, sizes: Mapping[str, int]) -> Shapes:
        tensors = [t for node in self._finder.graph.nodes if _reader(node, 4) and (t := node.inputs[0])]
        inputs = self._run.inputs.sets[0]
        own = {
            d.name: shape[d.places[0][1]] for d in self._dims if (shape := shape_of(inputs[d.places[0][0]]))
        }
        choices = (self._maker.at({**others, **sizes}) for others in (self._maker.apart(), own))
        return next(filter(None, (self._finder.shapes_of(tensors, each) for each in choices)), {})

    def _all_readers(self, shapes: Shapes) -> list[AxisUse]:
        pairs = ((node, tensor) for tensor in shapes for node in tensor.consumers if node.inputs[0] is tensor)
        return [reader for node, tensor in pairs if (reader := _reader(node, len(shapes[tensor])))]

    def _runs_at(self, sizes: Mapping[str, int]) -> bool:
        inputs = self._maker.at({**self._maker.apart(), **sizes})
        return not isinstance(try_inputs(self._run, self._run.model, inputs), EngineError)

    @cached_property
    def _finder(self) -> FreezeFinder:
        return FreezeFinder(self._run.graph_model)


def _reader(node: Node, rank: int) -> AxisUse | None:
    """Return how an operator reads its first input, which has this rank, if it runs along any axis."""
    if rank < 2 or not (node.inputs and (tensor := node.inputs[0])):
        return None
    if _is_recurrent(node):
        layout = node.attribute("layout", 0)
        return AxisUse(node, tensor, [layout], 1 - layout)
    if _has_word(node, ("Conv", "Pool", "STFT")):
        return AxisUse(node, tensor, range(1, rank), 0)
    if "Attention" in node.op_type:
        return AxisUse(node, tensor, [rank - 2], 0)
    if node.op_type == "Softmax" and _is_of_pairs(tensor):
        return AxisUse(node, tensor, [-2, -1], 0 if rank > 2 else None)
    return None


def _is_of_pairs(scores: Tensor) -> bool:
    """Return whether a tensor comes from a product of two computed ones, as attention's scores do."""
    pending = [scores]
    for tensor in itertools.islice(pending, NEAR):  # The list grows as it is walked.
        if (node := tensor.producer) and _has_word(node, ("MatMul", "Gemm", "Einsum")):
            if not any(operand.is_fixed for operand in node.needs[:2]):
                return True
        elif node:
            pending += node.needs
    return False


def _reading(readers: Iterable[AxisUse], has: Callable[[Tensor, int], bool]) -> list[AxisUse]:
    """Return those that run along an axis which `has` accepts. Attention's scores have it twice."""
    return [
        reader
        for reader in readers
        if (all if reader.node.op_type == "Softmax" else any)(has(reader.tensor, a) for a in reader.along)
    ]


def _is_recurrent(node: Node) -> bool:
    return node.op_type.endswith(RECURRENT)


def _has_word(node: Node, words: Sequence[str]) -> bool:
    return any(word in node.op_type for word in words)


def _is_series(dim: FreeDim) -> bool:
    return dim.is_named and names.is_series(dim.name) and not names.is_items(dim.name)


def _inputs(dims: Iterable[FreeDim]) -> set[str]:
    return {name for dim in dims for name, _ in dim.places}
