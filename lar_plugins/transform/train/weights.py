"""Which stored tensors are weights to train."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from lar import Run
from lar.graph import Node, Tensor, read_stored
from lar.tensors import Array
from lar_plugins.transform.train.settings import Settings

TRAINABLE = ("float32", "float64", "float16", "bfloat16")
# Float inputs of operators, as (type, position), that are measured or chosen and never learnt.
_SETTINGS = {
    *(("BatchNormalization", 3), ("BatchNormalization", 4), ("Dropout", 1), ("Resize", 1), ("Resize", 2)),
    *(("Clip", 1), ("Clip", 2), ("Pad", 2), ("RotaryEmbedding", 1), ("RotaryEmbedding", 2)),
}
_ARITHMETIC = ("Add", "Div", "Mul", "Sub")


@dataclass
class WeightSelection:
    candidates: list[Tensor] = field(default_factory=list)
    """The tensors that may be trained. Those that the loss has a gradient for are."""
    frozen: list[Tensor] = field(default_factory=list)
    constants: list[Tensor] = field(default_factory=list)
    """Scalars that are taken for part of a formula."""


def choose(run: Run, settings: Settings) -> WeightSelection:
    main, choice = run.graph_model.graph.main, WeightSelection()
    dense = {stored.name for stored in main.proto.initializer}
    supplied = {*run.inputs.carried, *(run.feed.names if run.feed else ())}
    stored = [t for t in main.given if t.key in dense and t.dtype and t.dtype.name in TRAINABLE]
    for tensor in stored:
        uses = list(_uses(tensor))
        if tensor.key in supplied or any((node.op_type, position) in _SETTINGS for node, position in uses):
            continue
        if any(pattern.search(name) for pattern in settings.freeze for name in _names(tensor)):
            choice.frozen.append(tensor)
        elif tensor.stored_shape in ((), (1,)) and _is_of_a_formula(tensor, uses):
            choice.constants.append(tensor)
        else:
            choice.candidates.append(tensor)
    for pattern in settings.freeze:
        if not any(pattern.search(name) for tensor in stored for name in _names(tensor)):
            run.note(f"--freeze {pattern.pattern} matches no weight")
    return choice


def read_value(tensor: Tensor) -> Array | None:
    """Return the value of a weight or a constant, or None if it is sparse."""
    shape, chunks = tensor.stored_shape or (), list(read_stored(tensor))
    flat = np.concatenate(chunks) if chunks else np.empty(0)
    is_sparse = any(sparse.values.name == tensor.key for sparse in tensor.scope.proto.sparse_initializer)
    return None if is_sparse or flat.size != np.prod(shape) else flat.reshape(shape)


def _names(weight: Tensor) -> list[str]:
    """Return the names by which --freeze can select a weight.

    An exporter renames a weight that it has transposed, so the modules that read it count too.
    """
    return [weight.name, *(node.module.name for node in weight.consumers if node.module)]


def _uses(tensor: Tensor) -> Iterator[tuple[Node, int]]:
    for node in dict.fromkeys(tensor.consumers):
        if node.op_type in ("Identity", "Cast"):
            yield from _uses(node.outputs[0])
        else:
            yield from ((node, position) for position, taken in enumerate(node.inputs) if taken is tensor)


def _is_of_a_formula(scalar: Tensor, uses: list[tuple[Node, int]]) -> bool:
    """Return whether a scalar weight is an exponent, an epsilon, a bound, a fill value or a term of GELU."""
    for node, position in uses:
        readers = {reader.op_type for reader in node.outputs[0].consumers} if node.outputs else set()
        if (node.op_type, position) == ("Pow", 1) or node.op_type in ("Max", "Min", "Where"):
            return True
        if node.op_type == "Add" and readers & {"Sqrt", "Log", "Pow", "Reciprocal"} and _is_tiny(scalar):
            return True
        if "Erf" in readers or _follows_erf(node, 3):
            return True
    return False


def _is_tiny(scalar: Tensor) -> bool:
    return all(abs(float(value)) <= 1e-2 for chunk in read_stored(scalar) for value in chunk)


def _follows_erf(node: Node, steps: int) -> bool:
    makers = [tensor.producer for tensor in node.inputs if tensor and tensor.producer]
    return (
        steps > 0
        and node.op_type in _ARITHMETIC
        and any(maker.op_type == "Erf" or _follows_erf(maker, steps - 1) for maker in makers)
    )
