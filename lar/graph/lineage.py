"""Which of the user's nodes each kernel of the optimised graph stands for.

The engine keeps no record of that. Most kernels keep the name of a node or of an output, though, and
a kernel does the work of all the nodes between its outputs and the tensors that still exist.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator

from lar.graph.folding import foldable_nodes
from lar.graph.strict import STORE_PREFIX
from lar.graph.structure import Graph, Node, Tensor

# What the engine puts around a name when it casts float16, inlines a body, or copies or moves a node.
_PREFIXES = (
    rf"^(InsertedPrecisionFreeCast_|FusedBack_|_if_(then|else)_branch_|_inlfunc_SequenceMap_|{STORE_PREFIX})+"
)
_DECORATION = re.compile(_PREFIXES + r"|(/duplicated|_token_\d+|_pre_q|_[A-Za-z]+ExecutionProvider)+$")
# Those of them that mark a copy in the same layout.
_COPY_MARK = re.compile(_PREFIXES + r"|(/duplicated(_token_\d+)?|_pre_q|_[A-Za-z]+ExecutionProvider)+$")
# In the names of tensors between the steps of an operator that the engine split up.
_SPLIT_MARK = "_inlfunc_"
# A kernel on blocked memory is named after the output of the node that it began as.
_BLOCKED_KERNEL = re.compile(r"(?P<stem>(?P<shorter>.*?)(_bn|_mul)?)_nchwc(_token_\d+)?", re.DOTALL)
# This fusion is named after its last node, whose result it has.
_NAMED_AFTER_ITS_END = re.compile(r"(?P<node>.*)/QuickGeluFusion/(_token_\d+)?", re.DOTALL)
_CONVERSIONS = ("ReorderInput", "ReorderOutput", "MemcpyFromHost", "MemcpyToHost")
_NEVER_FOLDED = ("DequantizeLinear", "If", "Loop", "Scan", "SequenceMap")
_DROPPED_AT_LOAD = ("Identity", "Dropout")
# The nodes that a Conv takes into its weights, and the mark that this leaves in their names.
_FOLDED_INTO_CONV = ("BatchNormalization", "Mul", "Add")
_FOLDING_MARK = re.compile("Conv(Bn|Mul|Add)Fusion_")
_ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "Tanh", "Sigmoid", "HardSigmoid", "HardSwish")
_FUSED_INTO_CONV = (*_FOLDED_INTO_CONV, "Sum", *_ACTIVATIONS)


def trace_lineage(written: Graph, optimized: Graph) -> None:
    """Set each kernel's `sources` and `only_converts`, and each tensor's `origin`, name and `is_internal`."""
    namesakes = find_namesakes(written, optimized)
    for kernel in optimized.nodes:
        kernel.only_converts = kernel not in namesakes and _is_conversion(kernel, written)
    kernels = [kernel for kernel in optimized.nodes if not kernel.only_converts]

    origins = _find_origins(written, optimized, namesakes)
    for tensor in optimized.tensors.values():
        if origin := origins.get(tensor):
            tensor.origin, tensor.name, tensor.label = origin, origin.name, origin.label
        is_copy = tensor.producer is not None and tensor.producer.only_converts
        tensor.is_internal = is_copy or (origin is None and _SPLIT_MARK in tensor.key)

    _claim_nodes(written, kernels, namesakes, origins)
    for kernel in reversed(kernels):
        # A step of an operator that was split up serves the kernels after it.
        if not kernel.sources and any(tensor.is_internal for tensor in kernel.outputs):
            served = (node for tensor in kernel.outputs for user in _users(tensor) for node in user.sources)
            kernel.sources = list(dict.fromkeys(served))
    for kernel in kernels:
        if not kernel.sources and (owner := kernel.scope.owner) and owner not in namesakes:
            kernel.sources = owner.sources


def find_namesakes(written: Graph, optimized: Graph) -> dict[Node, Node]:
    """Return the user's node for each kernel that is named after one."""
    nodes = {node.key: node for node in written.nodes}
    return {kernel: node for kernel in optimized.nodes if (node := _namesake(kernel, nodes))}


def is_named_after(tensor: Tensor, origin: Tensor) -> bool:
    """Whether the tensor has its origin's name, and not by chance.

    The engine names a rearranged result after a node, and some exporters name nodes like their results.
    """
    if origin.key not in (tensor.key, _COPY_MARK.sub("", tensor.key)):
        return False
    kernel = tensor.producer
    while kernel and kernel.only_converts and kernel.op_type != "Transpose" and kernel.inputs[0]:
        kernel = kernel.inputs[0].producer
    return not kernel or tensor in tensor.scope.outputs or _DECORATION.sub("", kernel.key) != origin.key


def blocked_start(kernel: Node, written: Graph) -> Tensor | None:
    """Return the user's tensor that a kernel computed when it was moved to blocked memory."""
    if not (stems := _blocked_stems(kernel)):
        return None
    if kept := next((written.tensors[stem] for stem in stems if stem in written.tensors), None):
        return kept
    # A Transpose had been moved past that node, which gave its result the node's name.
    keys = [key for stem in stems for key in (stem, _DECORATION.sub("", stem))]
    node = next((node for node in written.nodes if node.key in keys and node.outputs), None)
    return node.outputs[0] if node else next(filter(None, (_find(written, key) for key in keys)), None)


def is_blocked_in_place(kernel: Node, start: Tensor) -> bool:
    """Whether no Transpose had been moved past a kernel when it went to blocked memory."""
    return start.key in _blocked_stems(kernel)


def _blocked_stems(kernel: Node) -> list[str]:
    """Return what the result of a blocked kernel may have been called before."""
    named = _BLOCKED_KERNEL.fullmatch(kernel.key)
    stems = [named["stem"], named["shorter"]] if named else []
    return [key for stem in stems for key in (stem, _COPY_MARK.sub("", stem))]


def is_blocked_scaling(kernel: Node) -> bool:
    """Whether a blocked Conv began as a BatchNormalization or a Mul."""
    is_marked = (named := _BLOCKED_KERNEL.fullmatch(kernel.key)) and named["stem"] != named["shorter"]
    return bool(is_marked) and not any(node.op_type.endswith("Conv") for node in kernel.sources)


def doubtful_origins(written: Graph, optimized: Graph, namesakes: dict[Node, Node]) -> set[Tensor]:
    """Return the renamed tensors whose origin the kernels after them do not confirm."""
    made = [t for kernel in optimized.nodes if not kernel.only_converts for t in kernel.outputs if t.origin]
    claims = defaultdict(set)
    for tensor in made:  # The copies of one node are no rivals.
        assert tensor.producer
        claims[tensor.origin].add(namesakes.get(tensor.producer, tensor.producer))
    starts = (blocked_start(kernel, written) for kernel in optimized.nodes)
    alive = {*namesakes.values(), *(_maker(tensor) for tensor in (*claims, *starts) if tensor)}
    doubtful = set()
    for tensor in made:
        kernel, origin = tensor.producer, tensor.origin
        assert kernel and origin
        if any(is_named_after(copy, origin) for copy in _copies(tensor)):
            continue
        following = _after(origin, *_FUSED_INTO_CONV, past=("Transpose",))
        may_hold_more = (
            "Conv" in kernel.op_type and following is not origin and following.producer not in alive
        )
        is_summed = any(copy in user.inputs[3:] for copy in _copies(tensor) for user in copy.consumers)
        if len(claims[origin]) > 1 or (may_hold_more and not is_summed):
            doubtful.add(tensor)
    return doubtful


def _maker(tensor: Tensor) -> Node | None:
    """Return the tensor's producer, or the node before that if the engine drops the producer."""
    node = tensor.producer
    return _maker(node.inputs[0]) if node and node.op_type in _DROPPED_AT_LOAD and node.inputs[0] else node


def _copies(tensor: Tensor) -> Iterator[Tensor]:
    """Yield the tensor, and all that the engine converts it into."""
    yield tensor
    for kernel in tensor.consumers:
        if kernel.only_converts:
            yield from _copies(kernel.outputs[0])


def _find(written: Graph, key: str) -> Tensor | None:
    return written.tensors.get(key) or written.tensors.get(_DECORATION.sub("", key))


def _claim_nodes(
    written: Graph, kernels: list[Node], namesakes: dict[Node, Node], origins: dict[Tensor, Tensor]
) -> None:
    """Give each kernel the nodes that it is named after, and those before them that left no tensor."""
    twins, spoken_for = _Twins(written), set(namesakes.values())
    surviving = {twins.first(tensor) for tensor in origins.values()}
    seeds = {}
    for kernel in kernels:
        makers = [origins[tensor].producer for tensor in kernel.outputs if tensor in origins]
        if "SplitFusion" in kernel.key and (whole := kernel.inputs[0]) and whole in origins:
            makers += [node for node in origins[whole].consumers if node.op_type in ("Gather", "Slice")]
        found = [namesakes.get(kernel), *(node for node in makers if node not in spoken_for)]
        seeds[kernel] = list(dict.fromkeys(filter(None, found)))
    claimed = foldable_nodes(written, but=_NEVER_FOLDED).union(*seeds.values())

    for kernel, sources in seeds.items():
        for node in sources:  # The list grows as it is walked.
            for tensor in _made_from(node, kernel):
                producer = tensor.producer
                if producer and producer not in claimed and twins.first(tensor) not in surviving:
                    # One DequantizeLinear can be fused into several kernels.
                    if producer.op_type != "DequantizeLinear":
                        claimed.add(producer)
                    sources.append(producer)
    order = {node: index for index, node in enumerate(written.nodes)}
    for kernel, sources in seeds.items():
        merged = [twin for node in sources for twin in twins.take_group(node) if twin not in claimed]
        claimed.update(merged)
        kernel.sources = sorted({*sources, *merged}, key=order.__getitem__)


def _made_from(node: Node, kernel: Node) -> list[Tensor]:
    """Return the values whose making may have gone into the kernel along with the node."""
    if node.op_type == "If" and not kernel.bodies:  # Its condition was constant, and one branch inlined.
        taken = (body for body in node.bodies if f"_if_{body.attribute}_" in kernel.key)
        return [tensor for body in taken for tensor in body.outputs]
    return [] if node.op_type == "Shape" else list(filter(None, node.inputs))


def _is_conversion(kernel: Node, written: Graph) -> bool:
    if kernel.op_type == "Transpose":  # One that stands for the user's own has its output.
        same = written.tensors.get(kernel.outputs[0].key)
        is_users = same is not None and same.producer is not None and same.producer.op_type == "Transpose"
        return not is_users and _DECORATION.sub("", kernel.key) == "Transpose"
    is_inserted_cast = kernel.op_type == "Cast" and kernel.key.startswith("InsertedPrecisionFreeCast_")
    return is_inserted_cast or kernel.op_type in _CONVERSIONS or kernel.key.startswith(f"{STORE_PREFIX}#")


def _users(tensor: Tensor) -> Iterator[Node]:
    for node in tensor.consumers:
        yield from _users(node.outputs[0]) if node.only_converts else [node]


def _namesake(kernel: Node, nodes: dict[str, Node]) -> Node | None:
    if kernel.key.startswith("InsertedPrecisionFreeCast_"):  # Named after a tensor.
        return None
    if fused := _NAMED_AFTER_ITS_END.fullmatch(kernel.key):
        return nodes.get(fused["node"]) or nodes.get(_DECORATION.sub("", fused["node"]))
    node = nodes.get(kernel.key) or nodes.get(_DECORATION.sub("", kernel.key))
    # Conv may have become FusedConv or QLinearConv. Another type means a made-up name that collides.
    return node if node and node.op_type in kernel.op_type else None


def _find_origins(written: Graph, optimized: Graph, namesakes: dict[Node, Node]) -> dict[Tensor, Tensor]:
    """Return the user's tensor with the same values, for each traceable tensor of the optimised graph."""
    named = {tensor: origin for key, tensor in optimized.tensors.items() if (origin := _find(written, key))}
    origins = {tensor: origin for tensor, origin in named.items() if is_named_after(tensor, origin)}
    conversions = [(k.inputs[0], k.outputs[0]) for k in optimized.nodes if k.only_converts and k.inputs[0]]
    for before, after in conversions:
        if after in origins:
            origins.setdefault(before, origins[after])
    alive = set(namesakes.values())
    for kernel in optimized.nodes:
        if start := blocked_start(kernel, written):
            origins.setdefault(kernel.outputs[0], _end_of_fusion(kernel, start))
        elif kernel in namesakes:
            node = namesakes[kernel]
            is_quantised = kernel.op_type.startswith(("Q", "NhwcMaxPool")) and kernel.op_type != node.op_type
            for tensor, origin in zip(kernel.outputs, node.outputs, strict=False):
                if is_quantised:
                    origins.setdefault(tensor, _after(origin, "QuantizeLinear"))
                else:
                    origins.setdefault(tensor, _end_of_fusion(kernel, _past_folding(kernel, origin, alive)))
    for tensor, origin in named.items():
        if not (tensor.producer and tensor.producer.only_converts):
            origins.setdefault(tensor, origin)
    for before, after in conversions:
        if before in origins:
            origins.setdefault(after, origins[before])
        elif after in named:
            origins.setdefault(before, origins.setdefault(after, named[after]))
    return origins


def _past_folding(kernel: Node, tensor: Tensor, alive: Collection[Node]) -> Tensor:
    """Return the tensor after the nodes that were folded into a Conv's weights.

    A Conv keeps its name when the scaling and shifting after it go into its weights.
    """
    if not any(weight and _FOLDING_MARK.match(weight.key) for weight in kernel.inputs[1:3]):
        return tensor
    while (node := _after(tensor, *_FOLDED_INTO_CONV).producer) and node is not tensor.producer:
        if node in alive or not all(other is None or other.is_fixed for other in node.inputs[1:]):
            break
        tensor = node.outputs[0]
    return tensor


def _end_of_fusion(kernel: Node, tensor: Tensor) -> Tensor:
    """Return the last of the user's tensors that a fused kernel computes.

    A Conv in another layout may take in a sum and an activation after it was named.
    """
    if kernel.op_type.endswith("Conv") and len(kernel.inputs) > 3:
        tensor = _after(tensor, "Add", "Sum")
    activation = kernel.attribute("activation", b"").decode()
    if activation and tensor.producer and tensor.producer.op_type != activation:
        # A Relu before a Clip goes into its bounds, and a Transpose moves to after the kernel.
        tensor = _after(tensor, activation, past=("Relu", "Transpose"))
    return tensor


def _after(tensor: Tensor, *op_types: str, past: Collection[str] = ()) -> Tensor:
    """Return the output of the tensor's sole consumer if that is of one of these types, or the tensor."""
    step = tensor
    while len(step.consumers) == 1 and step.consumers[0].op_type in (*op_types, *past, *_DROPPED_AT_LOAD):
        node = step.consumers[0]
        step = node.outputs[0]
        if node.op_type in op_types:
            return step
    return tensor


class _Twins:
    """Nodes that compute the same thing from the same values. The engine keeps one of each group."""

    def __init__(self, graph: Graph) -> None:
        self._first: dict[Tensor, Tensor] = {}
        self._groups: dict[Node, list[Node]] = {}
        weights: dict[Hashable, Tensor] = {}
        for tensor in graph.tensors.values():
            if (stored := tensor.stored) and stored.raw_data:
                identity = (stored.data_type, tuple(stored.dims), stored.raw_data)
                self._first[tensor] = weights.setdefault(identity, tensor)
        groups: defaultdict[Hashable, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if not (node.bodies or node.is_random):
                inputs = tuple(tensor and self.first(tensor) for tensor in node.inputs)
                attributes = tuple(attribute.SerializeToString() for attribute in node.proto.attribute)
                group = self._groups[node] = groups[node.scope, node.op_type, inputs, attributes]
                group.append(node)
                self._first.update(zip(node.outputs, group[0].outputs, strict=False))

    def first(self, tensor: Tensor) -> Tensor:
        return self._first.get(tensor, tensor)

    def take_group(self, node: Node) -> list[Node]:
        """Return the node's group, once: later calls for the same group return nothing."""
        group = self._groups.get(node, [])
        members = group.copy()
        group.clear()
        return members
