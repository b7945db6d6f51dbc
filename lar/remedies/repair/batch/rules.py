"""Which rule follows the batch through a node."""

import onnx_ir as ir

from lar.remedies.repair.batch import cutting, indexing, per_item, reshaping, subgraphs
from lar.remedies.repair.batch.alignment import follow_terms
from lar.remedies.repair.batch.axes import terms_of
from lar.remedies.repair.batch.flow import BatchFlow, Rule
from lar.remedies.repair.batch.places import Entangled

_WITH_BODIES: dict[str, Rule] = {"If": subgraphs.branch, "Loop": subgraphs.loop, "Scan": subgraphs.scan}
_RULES: dict[str, Rule] = {
    "Concat": cutting.concat,
    "Expand": reshaping.expand,
    "Flatten": reshaping.flatten,
    "Gather": indexing.gather,
    "GatherBlockQuantized": indexing.gather,
    "GatherND": indexing.gather_nd,
    "Reshape": reshaping.reshape,
    "Resize": reshaping.resize,
    "ScatterND": indexing.scatter_nd,
    "Slice": cutting.slice_,
    "Split": cutting.split,
    "Squeeze": reshaping.squeeze,
    "Tile": reshaping.tile,
    "Unsqueeze": reshaping.unsqueeze,
}
ONE_SCALE = "takes one scale for all items of a batch"
ONE_LIST = "makes one list of what it finds in all items of a batch"
_ENTANGLING = {
    **dict.fromkeys(("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"), ONE_SCALE),
    **dict.fromkeys(("NonMaxSuppression", "NonZero", "Unique"), ONE_LIST),
    **dict.fromkeys(("RoiAlign", "MaxRoiPool"), "takes one list of regions for all items of a batch"),
    **dict.fromkeys(("Range", "ConstantOfShape"), "gives a shape that depends on the values of an item"),
}


def follow(flow: BatchFlow, node: ir.Node) -> None:
    """Give the node's results their places, and plan its edits."""
    op, first = node.op_type, node.inputs[0] if node.inputs else None
    if op in _WITH_BODIES:
        _WITH_BODIES[op](flow, node)
    elif not any(map(flow.place, node.inputs[:1] if op == "CastLike" else node.inputs)):
        if op in ("ConstantOfShape", "Expand", "Tile"):
            reshaping.fill(flow, node)
    elif op in ("Shape", "Size") and first:
        flow.sizes.read_shape(node, flow.shape(first), flow.places[first])
    elif op in _ENTANGLING:
        raise Entangled(node, _ENTANGLING[op])
    elif op == "BatchNormalization" and (node.attributes.get_int("training_mode") or len(node.outputs) > 1):
        raise Entangled(node, "normalises by the statistics of the whole batch")
    elif op == "MaxPool" and len(node.outputs) > 1 and node.outputs[1].is_graph_output():
        raise Entangled(node, "numbers its indices through all items of a batch")
    elif op in _RULES:
        _RULES[op](flow, node)
    elif "Sequence" in op and op != "ReverseSequence":
        subgraphs.sequence(flow, node)
    elif op in ("CastLike", "Identity") and first:
        flow.put(node.outputs[0], flow.places[first])
    else:
        follow_terms(flow, node, terms_of(flow, node))


def quantises_per_item(flow: BatchFlow, node: ir.Node) -> bool:
    """Return whether the node makes or takes a scale that the original had for its one item."""
    if not (any(map(flow.place, node.inputs)) and per_item.has_one_item(flow, node)):
        return False
    takes_scale = not flow.scales.isdisjoint(node.inputs) and node.op_type not in ("Mul", "Cast")
    return takes_scale or _ENTANGLING.get(node.op_type) == ONE_SCALE


def follow_or_scan(flow: BatchFlow, node: ir.Node) -> None:
    """Do as `follow`, but run a node for each item where only a scale or lar's merging is in the way."""
    if quantises_per_item(flow, node):
        per_item.run_per_item(flow, node)
        flow.scales.update(node.outputs[1:] if node.op_type == "DynamicQuantizeLinear" else ())
        return
    try:
        follow(flow, node)
    except Entangled:
        is_plain = node.op_type not in (*_WITH_BODIES, *_ENTANGLING, "Compress")
        if not (is_plain and per_item.can_run_per_item(flow, node)):
            raise
        per_item.run_per_item(flow, node)
