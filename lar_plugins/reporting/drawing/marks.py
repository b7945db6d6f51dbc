"""What the run found out about nodes and tensors, for a drawing to show."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lar import EngineError, Finding, Run, text
from lar.graph import Graph, Node, Tensor
from lar.judging.keys import TENSOR_REMARKS
from lar_plugins.reporting.drawing.sketch import Mark

Remark = tuple[Mark, str]
Kernels = Sequence[Mapping[str, Any]]
"""The `operators` of a profile."""


class Marks:
    def __init__(self, graph: Graph, run: Run) -> None:
        """Mark the culprits of the run's findings, and the tensors that checks have remarked on."""
        self.graph = graph
        self.nodes: dict[Node, Remark] = {}
        self.tensors: dict[Tensor, Remark] = {}
        self.ranges: dict[Tensor, str] = {}
        self.times: dict[Node, tuple[float, str]] = {}
        """Each node's time as a share of the slowest's, and as text."""
        self._nodes: defaultdict[str, list[Node]] = defaultdict(list)
        self._tensors: defaultdict[str, list[Tensor]] = defaultdict(list)
        for node in self.graph.nodes:
            for name in dict.fromkeys(source.name for source in node.sources or [node]):
                self._nodes[name].append(node)
        for tensor in self.graph.tensors.values():
            self._tensors[tensor.name].append(tensor)
        self._add_findings(run.findings)
        self._add_remarks(run)

    def _add_findings(self, findings: Iterable[Finding]) -> None:
        for finding in sorted(filter(has_culprit, findings), key=lambda f: f.severity == "error"):
            remark: Remark = "warning", f"{finding.check} warning"
            if finding.severity == "error":
                remark = "offender", f"{finding.check} check failed"
            nodes, tensors = self.culprits(finding)
            self.nodes |= dict.fromkeys(nodes, remark)
            self.tensors |= dict.fromkeys(tensors, remark)

    def culprits(self, finding: Finding) -> tuple[list[Node], list[Tensor]]:
        nodes, tensors = self._nodes[finding.node or ""], self._tensors[finding.tensor or ""]
        if finding.repro_case:  # Names can repeat in subgraphs and calls.
            exact = finding.repro_case.tensor
            nodes = [node for node in nodes if exact.producer in (node, *node.sources)] or nodes
            tensors = [tensor for tensor in tensors if exact in (tensor, tensor.origin)] or tensors
        return nodes, tensors

    def add_error(self, error: EngineError) -> None:
        if error.nodes:
            broken = (n for n in self.graph.nodes if error.nodes[-1] in (n.key, *n.source_names))
            self.nodes |= dict.fromkeys(broken, ("offender", "failed while running"))

    def _add_remarks(self, run: Run) -> None:
        """Add each tensor's range, and a mark for those that fail a check after its first offender."""
        for remarks in run.stash[TENSOR_REMARKS]:
            for checked, remark in remarks().items():
                drawn = self._drawn_as(checked)
                self.ranges |= dict.fromkeys(drawn if remark.values else (), remark.values)
                for tensor in () if remark.is_healthy else drawn:
                    self.tensors.setdefault(tensor, ("warning", ""))

    def _drawn_as(self, checked: Tensor) -> list[Tensor]:
        """Return the drawn tensors that a checked tensor stands for.

        A check may have seen another graph. Names repeat, so the place has to fit, and then the node.
        """
        place, node = checked.place(), checked.producer and checked.producer.name
        placed = [t for t in self._tensors[checked.name] if place in (t.place(), (t.origin or t).place())]
        exact = [t for t in placed if t.producer and node in (t.producer.name, *t.producer.source_names)]
        return exact or placed

    def add_times(self, kernels: Kernels) -> None:
        """Mark each node with its time. In the graph as written, a kernel's time goes to its main node."""
        own = {node.key: node for node in self.graph.nodes if node.sources or node.only_converts}
        spent = Counter[Node]()
        for kernel in kernels:
            for node in [own[kernel["name"]]] if kernel["name"] in own else self._nodes[kernel["main_node"]]:
                spent[node] += kernel["typical_us"]
        total = sum(kernel["typical_us"] for kernel in kernels) or 1
        most = max(spent.values(), default=0) or 1
        for node, time in spent.items():
            self.times[node] = time / most, f"{text.duration(time / 1e3)}, {100 * time / total:.1f}%"

    def add_fallbacks(self, run: Run, kernels: Kernels) -> None:
        by_key = {node.key: node for node in self.graph.nodes}
        for kernel in (kernel for kernel in kernels if kernel["provider"] != run.engine.device.provider):
            remark = f"fell back to {kernel['provider'].removesuffix('ExecutionProvider')}"
            nodes = [node for name in kernel["source_nodes"] for node in self._nodes[name]]
            for node in [by_key[kernel["name"]]] if kernel["name"] in by_key and not nodes else nodes:
                self.nodes.setdefault(node, ("fallback", remark))


def has_culprit(finding: Finding) -> bool:
    """Return whether a finding blames one place.

    A finding about many nodes names the first only as an example.
    """
    return bool(finding.node or finding.tensor) and "nodes" not in finding.data
