"""How coarsely a model, or a part of it, rounds."""

import math
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from lar.engine import Engine
from lar.engine.providers import Shortcut, facts_of
from lar.models.base import EngineModel, Model
from lar.models.mdl import GraphModel
from lar.tensors import Tolerance
from lar.tensors.rounding import FLOAT16, FLOAT32, Precision, coarsest

if TYPE_CHECKING:
    from lar.graph import Node, Tensor

_PRODUCTS = ("Conv", "Gemm", "MatMul", "Einsum", "Attention", "LSTM", "GRU", "RNN")
_STEPS_IN_LIMIT = 16
"""A precision's limit has room for so many roundings. The error of more grows with their number's root."""
_MOST_ADDED_UP = 6
_SUMMED_IN_FLOAT16 = 5
"""A device may keep the running sum of a product in float16, which makes so many times the noise."""


def shortcut_in_use(engine: Engine) -> Shortcut | None:
    """Return the provider's shortcut, unless the user has switched it off or on."""
    shortcut = facts_of(engine.device.provider).shortcut
    if shortcut is None or os.environ.get(shortcut.variable) == "0":
        return None
    return None if engine.provider_options.keys() & shortcut.options.keys() else shortcut


def precision_of(node: "Node") -> Precision:
    """Return the precision of a node's coarsest type. TF32 has as many digits as float16."""
    found = coarsest(t.dtype.name for t in (*node.needs, *node.outputs) if t.dtype)
    engine = node.scope.graph.engine
    if not engine.device.is_cpu and any(word in node.op_type for word in _PRODUCTS):
        if found == FLOAT16:
            found = found._replace(noise=found.noise * _SUMMED_IN_FLOAT16)
        elif shortcut_in_use(engine):
            found = max(found, FLOAT16)
    return max([found, *(precision_of(inner) for body in node.bodies for inner in body.nodes)])


def for_whole_models(tolerance: Tolerance, models: Iterable[Model]) -> Tolerance:
    """Return the tolerance for the outputs of loaded models, which carry the rounding of all their nodes."""
    if not tolerance.is_default:
        return tolerance
    for model in models:
        files = (file for file in model.parts if isinstance(file, EngineModel))
        if (limit := max(map(_limit, files), default=0)) > FLOAT32.limit:
            fine = _fine_outputs(model)
            if tolerance.rounding > FLOAT32.limit:
                fine &= tolerance.fine_outputs
            tolerance = replace(tolerance, rounding=max(tolerance.rounding, limit), fine_outputs=fine)
    return tolerance


def _fine_outputs(model: Model) -> frozenset[str]:
    """Return the outputs that only nodes of float32's precision lead to."""
    if not isinstance(model, GraphModel) or model.is_stepped:
        return frozenset()
    coarse: set[Tensor] = set()
    for node in model.graph.main.nodes:
        if precision_of(node) > FLOAT32 or not coarse.isdisjoint(node.needs):
            coarse.update(node.outputs)
    return frozenset(tensor.key for tensor in model.graph.main.outputs if tensor not in coarse)


def _limit(file: EngineModel) -> float:
    if not (file.mentions_float16() or shortcut_in_use(file.engine)):
        return FLOAT32.limit
    if not isinstance(file, GraphModel):
        return FLOAT16.limit if shortcut_in_use(file.engine) else FLOAT32.limit
    coarse = [found for node in file.graph.nodes if (found := precision_of(node)) > FLOAT32]
    growth = min(max(1, math.sqrt(len(coarse) / _STEPS_IN_LIMIT)), _MOST_ADDED_UP)
    return max(coarse, default=FLOAT32).limit * growth
