"""For each tensor that goes into or comes out of a module, the graph's tensors that may stand for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lar.comparison.by_module.placement import CallNodes
from lar.graph import Tensor
from lar.models.sources import ModuleCall
from lar.tensors import Array

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(eq=False)
class Claim:
    """The graph's structure says that one of some tensors should have this value."""

    call: ModuleCall
    value: Array
    tensors: Sequence[Tensor]
    time: float
    """The time at which the reference computed the value, counted in calls."""
    is_input: bool = False
    is_sure: bool = True
    """Whether the claim is certain. If it is not, a tensor that differs proves nothing."""
    is_borrowed: bool = False
    """Whether the module has left no node, so that the tensors are those of the module before it."""
    is_sole: bool = False
    """Whether the module has one output on each side, which must then have the same shape."""
    is_leaf: bool = False
    folded: list[ModuleCall] = field(default_factory=list)
    """The modules before it whose work the same nodes do."""


def make_claims(calls: Sequence[ModuleCall], placed: Mapping[ModuleCall, CallNodes]) -> list[Claim]:
    claims: list[Claim] = []
    made: dict[int, Claim] = {}
    """The latest claim to have made each value, by the value's identity."""
    times: dict[int, float] = {}
    parents = {name for call in calls for name in call.callers}
    for time, call in enumerate(calls):
        place, inputs = placed[call], call.inputs
        source = made.get(id(inputs[0])) if inputs else _last_made(claims)
        is_folded = source is not None and not placed[source.call].nodes and _holds_a_product(call, place)
        folded = [source.call] if source and is_folded else []
        if source and is_folded:
            claims.remove(source)
            inputs = source.call.inputs
        operands, outputs = place.inputs, place.outputs
        for value in inputs if place.nodes else ():
            since = times.setdefault(id(value), time - 0.5)
            claims.append(Claim(call, value, operands, since, is_input=True, is_sure=place.is_sure))
        for value in call.outputs:
            claim = Claim(call, value, outputs, times.setdefault(id(value), time), is_sure=place.is_sure)
            claim.folded, claim.is_sole = folded, len(call.outputs) == len(outputs) == 1
            claim.is_leaf = call.name not in parents
            if not place.nodes and source and source.value.shape == value.shape:
                claim.tensors, claim.is_borrowed = source.tensors, True
                follows_product = any(node.op_type in PRODUCTS for node in placed[source.call].nodes[-1:])
                claim.is_sure = source.is_sure and (bool(call.inputs) or follows_product)
            claims.append(claim)
            made[id(value)] = claim
    return claims


def _last_made(claims: Sequence[Claim]) -> Claim | None:
    """Return the claim of the module that ended last.

    Without its inputs, a module is taken to follow the one that ended before it.
    """
    return claims[-1] if claims and not claims[-1].is_input else None


def _holds_a_product(call: ModuleCall, place: CallNodes) -> bool:
    """Return whether a BatchNorm's nodes start with a product.

    The default exporter files a convolution under the normalisation that it has folded into it.
    """
    if not place.nodes or place.nodes[0].op_type not in PRODUCTS:
        return False
    module = place.nodes[0].module
    return "BatchNorm" in (call.class_name or (module and module.class_name) or "")
