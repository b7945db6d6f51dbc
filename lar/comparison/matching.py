"""Which tensors of two running graphs hold the same values of the user's."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lar.comparison.counterparts import find_counterparts
from lar.comparison.narrowing import compiles
from lar.comparison.quantisation import Quantisation, float_key, is_quantised_early, quantisation_of
from lar.errors import EngineError
from lar.graph import Tensor
from lar.graph.arrangement import Arrangement, Arrangements
from lar.graph.layout import unblock
from lar.models.mdl import GraphModel
from lar.tensors import Value


class View(NamedTuple):
    """A tensor of the running graph that holds the values of one of the user's tensors."""

    tensor: Tensor
    quantisation: Quantisation | None = None
    """Set if it is read as the floats that it stands for."""
    arrangement: Arrangement = Arrangement()
    obstacle: str = ""
    """Why it cannot be taken for the user's tensor after all, if it cannot."""

    @property
    def bits(self) -> int:
        """The bits of one element, in the type that the user's file gives it."""
        dtype = (self.tensor.origin or self.tensor).dtype
        return dtype.bits if dtype else 0

    def dequantised(self) -> "View":
        return self._replace(quantisation=quantisation_of(self.tensor))

    def fits(self, value: Value) -> bool:
        return not isinstance(value, np.ndarray) or self.arrangement.fits(value)

    def read(self, value: Value) -> Value:
        """Return what a walk fetched, in the user's layout and in real terms."""
        if not isinstance(value, np.ndarray):
            return value
        value = self.arrangement.undo(value)
        if self.quantisation:
            return self.quantisation.undo(value)
        # The CPU runs chains of float16 operators in float32, where nothing overflows.
        if (origin := self.tensor.origin) and origin.dtype and origin.dtype.name == "float16":
            with np.errstate(over="ignore"):
                return value.astype(np.float16, copy=False)
        return value

    def read_raw(self, value: Value) -> Value:
        """Return what `read` does, for a value that a walk has intercepted, and so has left in blocks."""
        return self.read(
            unblock(value) if self.tensor.is_blocked and isinstance(value, np.ndarray) else value
        )

    def write(self, value: Value, new: Value) -> Value:
        """Return an intercepted value with the elements of `new`, which is as `read_raw` gives them."""
        if not (isinstance(value, np.ndarray) and isinstance(new, np.ndarray)):
            return value
        if self.quantisation:
            new = np.rint(new / self.quantisation.scale + self.quantisation.zero_point)
        with np.errstate(all="ignore"):
            new = np.asarray(new).astype(value.dtype, copy=False)
        if not self.tensor.is_blocked and self.arrangement == Arrangement():
            return new
        places, written = np.arange(value.size).reshape(value.shape), value.copy()
        places = self.arrangement.undo(unblock(places) if self.tensor.is_blocked else places)
        if places.shape == new.shape:
            written.reshape(-1)[places] = new
        return written

    def overflows(self, value: Value) -> bool:
        """Return whether `read` makes an infinity of a value that the engine holds as finite."""
        return bool(np.isinf(np.asarray(self.read(value))).sum() > np.isinf(np.asarray(value)).sum())


class Side:
    """One of the two models, as it really runs."""

    def __init__(self, model: GraphModel) -> None:
        self.model = model
        self.is_as_written = False
        """Whether its fusions are lost, as the engine could not hand over its graph."""
        try:
            self.is_as_written = compiles(model)
            is_plain = self.is_as_written or _runs_as_written(model)
            self.graph = model.graph if is_plain else model.optimized_graph
        except EngineError:
            model.inference()  # If the model itself is refused, that is the error.
            self.graph, self.is_as_written = model.graph, True

        self.views: dict[str, View] = {}
        """The view of each of the user's tensors, by its key."""
        outputs, quantised = set(self.graph.main.outputs), set[str]()
        arrangements = None if self.graph is model.graph else Arrangements(model.graph, self.graph)
        for tensor in self.graph.tensors.values():
            origin = tensor if self.graph is model.graph else tensor.origin
            is_made = tensor.kind == "computed" or tensor in outputs
            if origin and is_quantised_early(tensor, origin):
                quantised.add(origin.key)
            if origin and is_made and origin.producer and len(origin.loops) == len(tensor.loops):
                is_first = origin.key not in self.views and not tensor.is_internal
                # The engine may move a QuantizeLinear to before the node.
                is_first = is_first and (tensor.is_float or not origin.is_float)
                if is_first or tensor.key == origin.key:
                    found = arrangements.of(tensor) if arrangements else Arrangement()
                    if isinstance(found, Arrangement):
                        self.views[origin.key] = View(tensor, arrangement=found)
                    else:
                        self.views[origin.key] = View(tensor, obstacle=found)
        # The result of the quantiser after such a tensor stands for it.
        self.views = {key: view for key, view in self.views.items() if key not in quantised}

    def stand_ins(self, other: "Side") -> Iterator[tuple[str, str, View]]:
        """Yield both keys and the view of each quantised tensor that replaces a float one of the other."""
        for key, view in self.views.items():
            replaced = float_key(self.model.graph.tensors[key], other.model.graph, self.views)
            if replaced and (view := view.dequantised()).quantisation:
                yield key, replaced, view


class Pair(NamedTuple):
    subject: Tensor
    """The tensor in the model as written."""
    ours: View
    theirs: View

    @property
    def obstacle(self) -> str:
        return self.ours.obstacle or self.theirs.obstacle


def match(ours: Side, theirs: Side, outputs: Mapping[str, str]) -> list[Pair]:
    """Return the pairs of tensors to compare, in the order of the model as written.

    `outputs` has the reference's name for each of the model's.
    """
    written = ours.model.graph.tensors
    their_views = theirs.views | {replaced: view for _, replaced, view in theirs.stand_ins(ours)}
    is_same_file = ours.model.path == theirs.model.path
    renamed = outputs if is_same_file else find_counterparts(ours.model.graph, theirs.model.graph, outputs)
    wanted = {key: (view, renamed.get(key, key) or "") for key, view in ours.views.items()}
    for key, replaced, view in ours.stand_ins(theirs):
        # A float tensor that is gone from the model goes by the one that took its place.
        wanted[replaced if replaced in written else key] = (view, replaced)
    # Only the outputs are set against each other, even if one is just a Cast of the other's counterpart.
    claimed = {outputs[key] for key in outputs if key in wanted}
    wanted = {key: each for key, each in wanted.items() if key in outputs or each[1] not in claimed}
    pairs: list[Pair] = []
    taken: set[Tensor] = set()
    for subject in written.values():
        if subject.key in wanted:
            mine, their_key = wanted[subject.key]
            other = their_views.get(their_key)
            is_free = other and taken.isdisjoint((mine.tensor, other.tensor))
            if other and is_free and len(other.tensor.loops) == len(subject.loops):
                taken.update((mine.tensor, other.tensor))
                pairs.append(Pair(subject, *_in_real_terms(mine, other)))
    return pairs


def _in_real_terms(*views: View) -> tuple[View, ...]:
    """Return the views dequantised if all are quantised, as their scales may differ."""
    dequantised = tuple(view.dequantised() for view in views)
    return dequantised if all(view.quantisation for view in dequantised) else views


def _runs_as_written(model: GraphModel) -> bool:
    """Return whether the engine leaves the graph alone.

    Even without optimisation, it changes the layout for a device, and float16 to float32.
    """
    is_plain = model.engine.optimization == "none" and model.engine.device.is_cpu
    return is_plain and not any(t.dtype and t.dtype.name == "float16" for t in model.graph.tensors.values())
