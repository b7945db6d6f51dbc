"""From chosen operators to a sketch."""

from collections.abc import Collection, Mapping, Sequence

from lar import text
from lar.graph import PHASE, STAGE, Node, Scope, Tensor, modules, read_stored
from lar_plugins.reporting.drawing.marks import Marks
from lar_plugins.reporting.drawing.schedule import Schedule, operands
from lar_plugins.reporting.drawing.sketch import Arrow, Cluster, Kind, Sketch, SketchBox

FUSED_SHOWN = 24
VALUES_SHOWN = 4
PHASES = ("forward", "loss", "backward", "update")


class Composer:
    def __init__(
        self,
        schedule: Schedule,
        nodes: Sequence[Node],
        marks: Marks,
        shapes: Mapping[Tensor, str],
        carried: Collection[str],
    ) -> None:
        self._schedule, self._nodes, self._marks, self._shapes = schedule, nodes, marks, shapes
        main = schedule.graph.main
        self._is_training = any(_phase(node) != "forward" for node in schedule.places)
        self._trained = carried if self._is_training else ()
        self._outputs = set(main.outputs)
        ports = [*(t for t in main.given if t.kind == "input"), *main.outputs]
        self._ports = ports if len(nodes) == len(schedule.places) else []
        self._sketch = Sketch()
        self._boxes: dict[Node | Tensor, int] = {}
        self._clusters: dict[Scope | int, int] = {}

    def compose(self, title: str = "", subtitle: str = "") -> Sketch:
        self._sketch.title, self._sketch.subtitle = title, subtitle
        for node in self._nodes:
            self._boxes[node] = self._add(self._operator(node))
        for node in self._nodes:
            for tensor in operands(node):
                self._connect(tensor, self._boxes[node])
            for tensor in node.outputs:
                self._add_ends(tensor, self._sketch.boxes[self._boxes[node]].cluster)
        for tensor in dict.fromkeys(self._ports):
            if tensor.producer not in self._boxes:
                self._add_ends(tensor, None)
            if tensor.kind == "input" and not self._is_stored(tensor):
                self._source(tensor, None)  # Even if nothing reads it.
        return self._sketch

    def _operator(self, node: Node) -> SketchBox:
        name = node.key if node.calls else node.name
        box = SketchBox("operator", node.op_type, [name], self._cluster_of(node), self._schedule.places[node])
        fused = [f"{source.op_type}  {source.name}" for source in node.sources]
        if node.only_converts:
            box.lines = ["added by the engine"]
        elif [(source.op_type, source.name) for source in node.sources] != [(node.op_type, node.name)]:
            if len(fused) > FUSED_SHOWN:
                fused[FUSED_SHOWN:] = [f"and {len(fused) - FUSED_SHOWN:,} more"]
            box.fused = fused
        module = next(filter(None, (source.module for source in node.sources or [node])), None)
        box.lines = [*box.lines, *(words for _, words in modules.rows(module))]
        box.phase = _phase(node) if self._is_training else None
        box.heat, box.time = self._marks.times.get(node, (None, ""))
        box.mark, box.remark = self._marks.nodes.get(node, (None, ""))
        return box

    def _connect(self, tensor: Tensor, target: int) -> None:
        source = self._source(tensor, self._sketch.boxes[target].cluster)
        lines = [] if self._is_stored(tensor) else self._describe(tensor)
        mark, _ = self._marks.tensors.get(tensor, (None, ""))
        self._sketch.arrows.append(Arrow(source, target, lines, mark))

    def _source(self, tensor: Tensor, cluster: int | None) -> int:
        mark, remark = self._marks.tensors.get(tensor, (None, ""))
        if self._is_stored(tensor):  # A box beside each reader, as shared ones would need long edges.
            is_added = tensor.is_fixed and all(_phase(node) != "forward" for node in tensor.consumers)
            is_constant = (tensor.origin or tensor).kind == "constant" or (is_added and self._trained)
            kind: Kind = "constant" if is_constant else "weight"
            name, *lines = self._describe(tensor)
            return self._add(SketchBox(kind, name, lines, cluster, mark=mark, remark=remark))
        if tensor.producer in self._boxes:
            return self._boxes[tensor.producer]
        if tensor not in self._boxes:
            if tensor.producer:
                box = SketchBox("stub", f"from {self._brief(tensor.producer)}")
            else:
                cluster = self._cluster(tensor.scope)
                box = SketchBox("input", tensor.label, [], cluster, mark=mark, remark=remark)
            self._boxes[tensor] = self._add(box)
        return self._boxes[tensor]

    def _add_ends(self, tensor: Tensor, cluster: int | None) -> None:
        if tensor in self._outputs:
            self._connect(tensor, self._add(SketchBox("output", tensor.label, [], cluster)))
        if cut := [self._brief(node) for node in self._schedule.readers(tensor) if node not in self._boxes]:
            self._connect(tensor, self._add(SketchBox("stub", f"to {text.listing(cut, 2)}")))

    def _describe(self, tensor: Tensor) -> list[str]:
        typed = f"{tensor.type.type_name if tensor.type else 'unknown'} {self._shapes.get(tensor, '')}"
        values = _few_values(tensor) or self._marks.ranges.get(tensor)
        return [tensor.label, typed.strip(), *filter(None, [values])]

    def _is_stored(self, tensor: Tensor) -> bool:
        return tensor.is_fixed or tensor.key in self._trained

    def _brief(self, node: Node) -> str:
        return f"{self._schedule.places[node]} {node.op_type}"

    def _cluster_of(self, node: Node) -> int | None:
        if node.scope.owner or (stage := node.meta[STAGE]) is None:
            return self._cluster(node.scope)
        return self._add_cluster(stage, Cluster("device", f"device {stage}", None))

    def _cluster(self, scope: Scope) -> int | None:
        if (owner := scope.owner) is None:
            return None
        title = f"{scope.attribute} of {self._brief(owner)}"
        return self._add_cluster(scope, Cluster("subgraph", title, self._cluster_of(owner)))

    def _add_cluster(self, key: Scope | int, cluster: Cluster) -> int:
        if key not in self._clusters:
            self._clusters[key] = len(self._sketch.clusters)
            self._sketch.clusters.append(cluster)
        return self._clusters[key]

    def _add(self, box: SketchBox) -> int:
        self._sketch.boxes.append(box)
        return len(self._sketch.boxes) - 1


def _phase(node: Node) -> str:
    """Return a node's phase: the first if several share it, and its input's if it only converts."""
    while node.only_converts and (tensor := node.inputs[0]) and tensor.producer:
        node = tensor.producer
    return min((source.meta[PHASE] for source in node.sources or [node]), key=PHASES.index)


def _few_values(tensor: Tensor) -> str | None:
    shape, dtype = tensor.stored_shape, tensor.dtype
    if not (tensor.is_fixed and dtype and dtype.kind in ("float", "integer", "bool")) or shape is None:
        return None
    if len(shape) > 1 or sum(shape) > VALUES_SHOWN:
        return None
    values = [value for chunk in read_stored(tensor) for value in chunk.tolist()]
    listed = ", ".join(text.number(value) if dtype.kind == "float" else str(value) for value in values)
    return f"= [{listed}]" if shape else f"= {listed}"
