"""The fate of each of the user's nodes, from the kernels that ran."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lar import GraphModel
from lar.experiment.searches import operands, reachable
from lar.graph import Graph, Node, foldable_nodes
from lar.profiles import Lineage, Trace

Status = Literal["ran", "fused", "fallback", "folded", "removed", "dead", "not_taken", "untraced"]

COPIES = {"MemcpyFromHost": "to_device", "MemcpyToHost": "to_host"}
NO_OPS = ("Identity", "Dropout")


@dataclass
class Usage:
    """What one kernel used, over all the profiled runs."""

    op_type: str
    provider: str
    calls: int = 0
    time_us: int = 0
    output_bytes: int = 0


@dataclass
class Ledger:
    kernels: dict[str, Usage] = field(default_factory=dict)
    runs: int = 0
    is_whole: bool = True
    """False once the profiler has left something out."""
    has_launch_times: bool = False
    lineage: dict[str, Lineage] | None = field(default_factory=dict)

    def add(self, trace: Trace) -> None:
        self.runs += len(trace.runs)
        self.is_whole &= not trace.gaps
        self.lineage = (
            None if trace.lineage is None or self.lineage is None else {**self.lineage, **trace.lineage}
        )
        for call in (call for run in trace.runs for call in run.calls):
            usage = self.kernels.setdefault(call.name, Usage(call.op_type, call.provider))
            self.has_launch_times |= call.is_launch
            usage.calls += 1
            usage.time_us += call.own_us
            usage.output_bytes += call.output_bytes

    def percent(self, kernels: Sequence[str]) -> float:
        total = sum(usage.time_us for usage in self.kernels.values())
        return 100 * sum(self.kernels[name].time_us for name in kernels) / total if total else 0.0


class Fate(NamedTuple):
    node: Node
    status: Status
    kernel: str | None = None
    """The one that did its work."""
    provider: str | None = None


def account_all(ledgers: Mapping[GraphModel, Ledger], provider: str) -> tuple[list[Fate], Ledger]:
    """Return the fates of all files' nodes, and one ledger. If they are several, a kernel names its file."""
    fates, whole = list[Fate](), Ledger()
    for file, ledger in ledgers.items():
        prefix = f"{file.path.name}/" if len(ledgers) > 1 else ""
        own = account(file.graph, ledger, provider)
        fates += (fate._replace(kernel=fate.kernel and prefix + fate.kernel) for fate in own)
        whole.kernels |= {prefix + name: usage for name, usage in ledger.kernels.items()}
        whole.runs += ledger.runs
        whole.is_whole &= ledger.is_whole
        whole.has_launch_times |= ledger.has_launch_times
    return fates, whole


def account(graph: Graph, ledger: Ledger, provider: str) -> list[Fate]:
    """Return the fate of each of the user's nodes.

    Without lineage, only a kernel that kept its node's name can be traced.
    """
    lineage = ledger.lineage
    if lineage is None:
        lineage = {node.key: Lineage([node]) for node in graph.nodes if node.key in ledger.kernels}
    sources = {kernel: nodes for kernel, (nodes, _) in lineage.items()}
    kernels_of: defaultdict[Node, list[str]] = defaultdict(list)
    for kernel, nodes in sources.items():
        for node in nodes:
            kernels_of[node].append(kernel)
    working = (node for node, kernels in kernels_of.items() if any(k in ledger.kernels for k in kernels))
    entered = {graph.main, *(scope for node in working for scope in node.scope.chain())}
    needed = {t.producer for t in reachable(graph.main.outputs, lambda tensor: operands(tensor.producer))}
    foldable = foldable_nodes(graph, also=("Shape", "Size"))

    def fate(node: Node) -> Fate:
        ran = [kernel for kernel in kernels_of.get(node, ()) if kernel in ledger.kernels]
        elsewhere = [kernel for kernel in ran if ledger.kernels[kernel].provider != provider]
        kernel = next(iter(elsewhere or ran), None)
        if kernel and ledger.kernels[kernel].op_type != node.op_type:
            if node.op_type in NO_OPS and len(sources[kernel]) > 1:
                return Fate(node, "removed" if node in needed else "dead")
            if node.op_type == "If" and not lineage[kernel].provider:
                return Fate(node, "folded")  # Its condition is constant, so a branch has taken its place.
        if elsewhere:
            return Fate(node, "fallback", kernel, ledger.kernels[elsewhere[0]].provider)
        if node not in needed:
            return Fate(node, "folded") if node.op_type == "Constant" else Fate(node, "dead", kernel)
        if kernel:
            is_alone = sum(source.op_type not in (*NO_OPS, "If") for source in sources[kernel]) <= 1
            return Fate(node, "ran" if is_alone else "fused", kernel, provider)
        dealt_to = next((lineage[name].provider for name in kernels_of.get(node, ())), None)
        if dealt_to and node.scope in entered:
            return Fate(node, "fused" if dealt_to == provider else "fallback", None, dealt_to)
        if node in foldable and node not in kernels_of:
            return Fate(node, "folded")
        if ledger.lineage is None or not ledger.is_whole:
            return Fate(node, "untraced")
        is_idle = node in kernels_of and node.op_type not in NO_OPS
        is_skipped = node.scope not in entered and node.scope.owner not in foldable
        return Fate(node, "not_taken" if is_idle or is_skipped else "removed")

    return [fate(node) for node in graph.nodes]


def copies(ledger: Ledger) -> Mapping[str, float]:
    """Return the copies between host and device that one run makes within the graph."""
    kernels = [name for name, usage in ledger.kernels.items() if usage.op_type in COPIES]
    counts = dict.fromkeys(COPIES.values(), 0.0)
    for usage in map(ledger.kernels.__getitem__, kernels):
        counts[COPIES[usage.op_type]] += usage.calls / ledger.runs
    size = sum(ledger.kernels[name].output_bytes for name in kernels) / ledger.runs
    return {**counts, "bytes": size, "percent": ledger.percent(kernels)}
