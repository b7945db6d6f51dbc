"""What has changed inside a model between two engines: the times of its operators, and its fusions.

The engines fuse differently, so kernels are compared in groups that stand for the same nodes of the user's.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lar import stats
from lar.experiment.searches import reachable
from lar.profiles import Trace

MIN_CHANGE = 0.1
"""Two sessions of one engine can differ this much in an operator."""
MIN_SHARE = 0.01
"""A change of less than this share of the whole run is not worth naming."""
TICK_US = 1
"""The profiler counts whole microseconds, so each call of a kernel may be off by this much."""

Entry = dict[str, Any]


class ProfiledKernel(NamedTuple):
    side: int
    name: str
    op_type: str
    nodes: tuple[str, ...]
    """The user's nodes that it stands for. A kernel that the engine has added has none."""
    main_node: str | None


class KernelGroup(NamedTuple):
    """The kernels of both engines that stand for the same nodes, or several such groups of one kind."""

    kernels: list[ProfiledKernel]
    times_us: Any
    """Its time on each side, in each round."""
    calls: float

    def types(self, side: int) -> tuple[str, ...]:
        return tuple(kernel.op_type for kernel in self.kernels if kernel.side == side)

    @property
    def kind(self) -> tuple[tuple[str, ...], ...]:
        return tuple(tuple(sorted(self.types(side))) for side in (0, 1))

    @property
    def change_us(self) -> float:
        return float(np.median(self.times_us[0] - self.times_us[1]))


class Profiles:
    """The profiles of two sides, over rounds in which each side had a fresh session."""

    def __init__(self) -> None:
        self.rounds = 0
        self._times_us: dict[ProfiledKernel, dict[int, float]] = defaultdict(dict)
        self._calls: dict[ProfiledKernel, float] = {}

    def add_round(self, traces: Sequence[Trace]) -> None:
        for side, trace in enumerate(traces):
            for kernel, runs in _calls_by_run(side, trace).items():
                # A call can be held up, but never hurried.
                self._times_us[kernel][self.rounds] = stats.quantile(list(map(sum, runs)), 0.25)
                self._calls[kernel] = max(map(len, runs))
        self.rounds += 1

    def changes(self) -> dict[str, list[Entry]]:
        """Return the report's `operators` and `fusions`, the greatest change first."""
        kinds: dict[object, list[KernelGroup]] = defaultdict(list)
        for group in self._groups():
            kinds[group.kind].append(group)
        whole_us = sum(np.median(group.times_us, 1).max() for kind in kinds.values() for group in kind)
        operators, fusions = [], []
        for groups in kinds.values():
            groups.sort(key=lambda group: -abs(group.change_us))
            # Many small changes may add up, and a large one may drown among the others of its kind.
            changed = (
                groups
                if _has_changed(groups, whole_us)
                else [g for g in groups if _has_changed([g], whole_us)]
            )
            if changed:
                operators.append(_entry(changed))
            ours, theirs = groups[0].kind
            if ours != theirs and any(kernel.nodes for kernel in groups[0].kernels):
                change = (
                    "gained" if len(ours) < len(theirs) else "lost" if len(ours) > len(theirs) else "changed"
                )
                fusions.append({"change": change, **_entry(groups)})
        for entries in (operators, fusions):
            entries.sort(key=lambda entry: -abs(entry["model_us"] - entry["other_us"]))
        return {"operators": operators, "fusions": fusions}

    def _groups(self) -> Iterator[KernelGroup]:
        def keys(kernel: ProfiledKernel) -> Sequence[object]:
            return kernel.nodes or [(kernel.op_type,)]

        sharing: dict[object, list[ProfiledKernel]] = defaultdict(list)
        for kernel in self._times_us:
            for key in keys(kernel):
                sharing[key].append(kernel)

        def partners(kernel: ProfiledKernel) -> list[ProfiledKernel]:
            return [other for key in keys(kernel) for other in sharing.pop(key, ())]

        order = {kernel: place for place, kernel in enumerate(self._times_us)}
        for first in order:
            if keys(first)[0] in sharing:
                kernels, times = (
                    sorted(reachable([first], partners), key=order.__getitem__),
                    np.zeros((2, self.rounds)),
                )
                for kernel in kernels:
                    for number, time_us in self._times_us[kernel].items():
                        times[kernel.side, number] += time_us
                yield KernelGroup(kernels, times, sum(self._calls[kernel] for kernel in kernels) / 2)


def _calls_by_run(side: int, trace: Trace) -> dict[ProfiledKernel, list[list[int]]]:
    """Return the microseconds of each kernel's calls in each run."""
    times: dict[tuple[str, str], list[list[int]]] = defaultdict(lambda: [[] for _ in trace.runs])
    for number, run in enumerate(trace.runs):
        for call in run.calls:
            times[call.name, call.op_type][number].append(call.own_us)
    kernels = {}
    for (name, op_type), runs in times.items():
        nodes, main_node = tuple(trace.source_names(name)), trace.main_node(name, op_type)
        kernels[ProfiledKernel(side, name, op_type, nodes, main_node)] = runs
    return kernels


def _ratio(groups: Sequence[KernelGroup]) -> stats.Estimate:
    """Return the model's time over the other's. A tick for each call keeps the quickest from deciding."""
    ours, theirs = np.sum([group.times_us + TICK_US * group.calls for group in groups], 0)
    return stats.paired_ratio(ours, theirs)


def _has_changed(groups: Sequence[KernelGroup], whole_us: float) -> bool:
    ratio, change_us = _ratio(groups), abs(sum(group.change_us for group in groups))
    is_large = change_us > max(MIN_SHARE * whole_us, 2 * TICK_US * sum(group.calls for group in groups))
    return is_large and (ratio.is_above(1 + MIN_CHANGE) or ratio.is_below(1 / (1 + MIN_CHANGE)))


def _entry(groups: Sequence[KernelGroup]) -> Entry:
    ours, theirs = np.median(np.sum([group.times_us for group in groups], 0), 1).tolist()
    named = (next((k.main_node for k in group.kernels if k.main_node), None) for group in groups)
    return {
        "kernels": list(groups[0].types(0)),
        "other_kernels": list(groups[0].types(1)),
        "count": len(groups),
        "nodes": [name for name in named if name],
        "model_us": ours,
        "other_us": theirs,
    }
