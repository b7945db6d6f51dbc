"""The ranges that activations are rounded within."""

from collections.abc import Mapping

import numpy as np

from lar.experiment.drafts import evaluate
from lar.experiment.ranges import ValueRange
from lar.graph import Node, Tensor, extract
from lar.tensors import Array
from lar_plugins.transform.convert.weights import view_of

MIN_MAX, LEAST_ERROR, PERCENTILE = "min and max", "percentile of least error", "percentile 99.99"
METHODS = (MIN_MAX, LEAST_ERROR, PERCENTILE)
BINS, CUTS = 1024, 128
MOST_VALUES = 2**18
"""Of a larger tensor, evenly spaced values are counted."""
_TAIL = 1e-4
_CLIPPING = 4
"""Clipping counts so many times its squared error, as the large values are the telling ones."""
_POINTWISE = frozenset(
    """Add Clip Div Elu Erf FastGelu Gelu HardSigmoid HardSwish Identity LeakyRelu Max Min Mish Mul Neg Pow
    QuickGelu Relu Selu Sigmoid Softplus Sub Tanh""".split()  # noqa: SIM905
)


class Histogram:
    """How a tensor's values are spread over its range. Zeros are left out, as they are never rounded."""

    def __init__(self, tensor: Tensor, span: ValueRange, *, is_symmetric: bool) -> None:
        self._tensor, self._is_symmetric = tensor, is_symmetric
        self._span = ValueRange(-span.magnitude, span.magnitude) if is_symmetric else span
        self._counts = np.zeros(BINS)
        self.elements = 0
        """The number of values that the tensor has had."""

    def add(self, values: Array) -> None:
        (low, high), flat = self._span, values.ravel()
        self.elements += flat.size
        step = flat.size // MOST_VALUES | 1  # Even steps would meet the same few columns of each row.
        if high - low > 1e-30 and (sample := flat[::step]).size:
            per_unit = np.float32(BINS / (high - low))
            bins = np.clip(np.nan_to_num((sample - np.float32(low)) * per_unit), 0, BINS - 1).astype(np.intp)
            counts = np.bincount(bins, minlength=BINS)
            zeros = np.flatnonzero(sample == 0)
            counts[bins[zeros[:1]]] -= len(zeros)
            self._counts += step * counts

    def ranges(self) -> Mapping[str, ValueRange]:
        """Return the range by each of the `METHODS`."""
        if not self._counts.any():
            return dict.fromkeys(METHODS, self._span)
        edges, shares = np.linspace(*self._span, BINS + 1), np.cumsum(self._counts) / self._counts.sum()
        first, last = np.searchsorted(shares, [_TAIL, 1 - _TAIL])
        percentile = ValueRange(min(float(edges[first]), 0), max(float(edges[last + 1]), 0))
        return {MIN_MAX: self._span, LEAST_ERROR: self._least_error(edges), PERCENTILE: percentile}

    def _least_error(self, edges: Array) -> ValueRange:
        """Return the range in which rounding and clipping change least what the activation makes of it.

        So no levels are spent where a SiLU or a sigmoid is flat.
        """
        at_edges = _activated(self._tensor, edges)
        at_centres, counts = (at_edges[:, 1:] + at_edges[:, :-1]) / 2, self._counts
        slopes = np.square(np.diff(at_edges) / np.diff(edges)).sum(0)
        rounding = np.concatenate([[0], np.cumsum(counts * slopes)]) / 12
        cuts = np.arange(0, BINS + 1, BINS // CUTS)
        clipping = _CLIPPING * counts * np.square(at_centres[:, None] - at_edges[:, cuts, None]).sum(0)
        is_below = np.arange(BINS) < cuts[:, None]
        below, above = (clipping * is_below).sum(1), (clipping * ~is_below).sum(1)
        lows, highs = edges[cuts, None], edges[None, cuts]
        inside = rounding[None, cuts] - rounding[cuts, None]
        errors = below[:, None] + above + inside * np.square((highs - lows) / 255)
        is_valid = (lows <= 0) & (highs >= 0) & (lows < highs)
        if self._is_symmetric:
            is_valid &= cuts[:, None] + cuts == BINS
        low, high = np.unravel_index(np.where(is_valid, errors, np.inf).argmin(), errors.shape)
        return ValueRange(float(edges[cuts[low]]), float(edges[cuts[high]]))


def _activated(tensor: Tensor, values: Array) -> Array:
    """Return a row for each result of the pointwise nodes that follow a tensor, if it had these values."""
    graph, made, nodes = tensor.scope.graph, [tensor], list[Node]()
    for known in made:  # The list grows as it is walked.
        for node in known.consumers:
            is_ready = all(t in made or (t.is_fixed and _is_scalar(t)) for t in node.needs)
            if is_ready and node.op_type in _POINTWISE and node not in nodes:
                nodes.append(node)
                made += node.outputs
    results = [t for t in made if t in t.scope.outputs or not set(t.consumers) <= set(nodes)]
    if results and tensor not in results:
        inputs = {tensor.key: values.astype(np.float32)}
        part = extract(graph, nodes, {tensor: inputs[tensor.key]}, results, is_sized=False)
        rows = np.array(
            [np.ravel(np.asarray(row)) for row in evaluate(part, graph, inputs) or ()], np.float64
        )
        if rows.size and np.isfinite(rows).all():
            return rows
    return values[np.newaxis]


def _is_scalar(tensor: Tensor) -> bool:
    return (view := view_of(tensor)) is not None and all(size == 1 for size in view.shape)
