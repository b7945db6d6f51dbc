"""The roles of outputs and of models in a comparison."""

import re

from lar.inputs import names
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.models.onnx_file import OnnxFileModel


def is_cache(name: str) -> bool:
    """Return whether an output is a cache. Gates may leave one out, so `cached_logits` must not count."""
    return names.is_cache(name) and not names.is_scores(name)


def is_source_of(reference: Model, model: Model) -> bool:
    """Return whether a reference is the original, and the model was made from it.

    Between two files, the original is the one that is not quantised, or else the first.
    """
    if not isinstance(reference, OnnxFileModel) or reference.path.resolve() == model.path.resolve():
        return True
    return _coarseness(model) > _coarseness(reference)


def _coarseness(model: Model) -> int:
    types = {node.op_type for node in model.graph.nodes} if isinstance(model, GraphModel) else set()
    is_quantised = any(re.search("uantize|QLinear|Integer|NBits|Bnb4", op_type) for op_type in types)
    return 2 if is_quantised else int(model.mentions_float16())
