"""Telling the infinities and NaN that a model's author meant from those that befell it."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from lar.experiment.searches import reachable
from lar.graph import Node, Tensor, read_stored
from lar.graph.strict import COPYING_OPS
from lar.inputs import names
from lar.tensors import Value
from lar_plugins.checks.range.effects import Effect
from lar_plugins.checks.range.extent import Extent, float_arrays_in
from lar_plugins.checks.range.origins import Spread, sources

PARTIAL_OPS = frozenset(("Acos", "Acosh", "Asin", "Atanh", "Div", "Log", "Pow", "Reciprocal", "Sqrt"))
"""The operators that are not defined for some ordinary numbers."""
FUSED = Effect(True, "a device never stores it, as the engine fuses the nodes round it")
GUARDED = Effect(True, "the model tests for it, and puts another value in its place")
MISSING = Effect(True, "it marks a missing value, which the model is made to take")
_FOR_MISSING_VALUES = ("Imputer", "TreeEnsemble", "LabelEncoder")
_FILLING_OPS = COPYING_OPS | {"Cast", "CastLike", "If", "ScatterElements", "ScatterND"}
_BIASING_OPS = ("Add", "Min", "Sub", "Sum")
_TESTS = ("Equal", "IsInf", "IsNaN")


def is_mask(origin: Tensor, extents: Mapping[Tensor, Extent], inputs: Mapping[str, Value]) -> bool:
    """Return whether an origin's infinities were put there, to rule elements out."""
    node, (low, high) = origin.producer, extents[origin]
    if math.isnan(low) or not origin.dtype:
        return False
    if node is None:
        return high <= 0 and all(map(_is_fill, float_arrays_in(inputs.get(origin.key))))
    given = [tensor for tensor in sources(node) if tensor.is_float]
    if given and all(tensor.stored_shape in ((), (1,)) for tensor in given) and len(given) == len(node.needs):
        return True
    if node.op_type == "Log":
        return high == 0 and all(map(_holds_switches, given))
    if node.op_type == "ConstantOfShape" or (
        node.op_type in _FILLING_OPS and any(map(is_stored_mask, given))
    ):
        return True
    # The least number of a type stands for minus infinity, and becomes it when a little is taken off.
    is_biased = node.op_type in (*_BIASING_OPS, "Cast", "CastLike") and high < math.inf
    return is_biased and any(_is_at_an_end(tensor, _extent(tensor, extents)) for tensor in given)


def is_stored_mask(tensor: Tensor) -> bool:
    """Return whether a weight or a constant holds infinities, and nothing else but 0 and 1."""
    if not tensor.is_fixed or not all(map(_is_fill, read_stored(tensor))):
        return False
    return not Extent.of(read_stored(tensor)).within(math.inf)


def excuse(spread: Spread, extents: Mapping[Tensor, Extent], masks: list[Tensor]) -> dict[Tensor, Effect]:
    """Return the effects of the origins that are harmless although clamping them would change the outputs."""
    effects = {}
    for origin in spread.origins:
        reached = [origin, *spread.reached_from(origin)]
        with_nan = {tensor for tensor in reached if math.isnan(extents[tensor].low)}
        if not with_nan and all(tensor.key in origin.scope.graph.never_stored for tensor in reached):
            effects[origin] = FUSED
        elif (origin in masks and with_nan and _is_guarded(spread, list(with_nan))) or (
            origin.producer and origin.producer.op_type in PARTIAL_OPS and _is_guarded(spread, reached)
        ):
            effects[origin] = GUARDED
        elif origin.kind == "input" and origin in with_nan and _takes_missing_values(spread, reached):
            effects[origin] = MISSING
    return effects


def _takes_missing_values(spread: Spread, tensors: list[Tensor]) -> bool:
    """Return whether the NaN of an input end only in nodes that are made for missing values."""
    ends = [node for tensor in tensors for node in _ends_of(tensor, spread)]
    # A node that picks other columns leaves them behind.
    takers = [node for node in ends if node.op_type not in (*COPYING_OPS, "ArrayFeatureExtractor", "Shape")]
    is_kept_in = not any(tensor in tensor.scope.graph.main.outputs for tensor in tensors)
    is_taken = bool(takers) and all(node.op_type.startswith(_FOR_MISSING_VALUES) for node in takers)
    return (is_kept_in and is_taken) or _is_guarded(spread, tensors)


def _is_guarded(spread: Spread, tensors: list[Tensor]) -> bool:
    """Return whether these offenders end only where the model has tested for them, as nan_to_num does."""

    def is_guard(node: Node) -> bool:
        if node.op_type != "Where":
            return node.op_type in ("Shape", "Size") or _tests(node, spread)
        steps = reachable(node.inputs[:1], lambda t: () if t.is_float else sources(t.producer))
        return any(tensor.producer and _tests(tensor.producer, spread) for tensor in steps)

    ends = [node for tensor in tensors for node in _ends_of(tensor, spread)]
    is_kept_in = not any(tensor in tensor.scope.graph.main.outputs for tensor in tensors)
    return is_kept_in and any(node.op_type == "Where" for node in ends) and all(map(is_guard, ends))


def _ends_of(tensor: Tensor, spread: Spread) -> Iterator[Node]:
    return (node for node in tensor.consumers if spread.alarms.keys().isdisjoint(node.outputs))


def _tests(node: Node, spread: Spread) -> bool:
    return node.op_type in _TESTS and not spread.alarms.keys().isdisjoint(node.inputs)


def _is_fill(values: np.ndarray) -> bool:
    return bool(((values == 0) | (values == 1) | np.isinf(values)).all())


def _holds_switches(tensor: Tensor) -> bool:
    """Return whether a float tensor is a copy of integers, or of an input that is called a mask."""
    while (
        (node := tensor.producer)
        and node.op_type in (*COPYING_OPS, "Cast")
        and node.inputs
        and node.inputs[0]
    ):
        tensor = node.inputs[0]
    return not tensor.is_float or (tensor.kind == "input" and names.is_mask(tensor.name))


def _extent(tensor: Tensor, extents: Mapping[Tensor, Extent]) -> Extent:
    return extents.get(tensor) or (Extent.of(read_stored(tensor)) if tensor.is_fixed else Extent())


def _is_at_an_end(tensor: Tensor, extent: Extent) -> bool:
    assert tensor.dtype
    return extent.low <= tensor.dtype.limits[0] or (tensor.is_fixed and extent.high == math.inf)
