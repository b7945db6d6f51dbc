"""The causes in a graph: the remedies that match, where the kernels that they touch would be quicker."""

import statistics
import time
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lar.experiment.drafts import WeightStore
from lar.files import temporary_folder
from lar.graph.normalize import all_graphs
from lar.models.base import Model
from lar.models.mdl import GraphModel
from lar.profiling.operators import tabulate_operators
from lar.remedies.catalogue import remedies_for
from lar.remedies.causes.bounds import is_far_from_peak
from lar.remedies.causes.peaks import measure_peaks
from lar.remedies.causes.timed_model import Cause, TimedModel, saving, time_of
from lar.remedies.editor import name_as_written
from lar.remedies.remedy import Change, Remedy
from lar.remedies.search.loading import load
from lar.remedies.working_copy import WorkingCopy
from lar.timing.layers import Entry, for_one_run
from lar.timing.race import MIN_GAIN

ADVICE = "--speed_up FILE races the remedies, and writes a faster model that gives the same answers."
MATCHING_SECONDS = 3
"""After so much of the processor's time, no further remedy is tried."""
MIN_KERNEL_GAIN = 0.15
"""The share of their time that the touched kernels must save, as two profiles always differ somewhat."""
CLEAR_SHARE = 0.1
"""Without a trial, so much of the time must be in touched kernels that are far from the peak."""
PROFILED_RUNS = 3
EXACT_PROFILE_MS = 20
"""In a shorter run, the profiler's own work makes a count of kernels look like a gain."""


class Suspect(NamedTuple):
    remedy: Remedy
    nodes: Sequence[str]
    kernels: Sequence[Entry]


def causes_in_graph(timed: TimedModel, model: GraphModel) -> tuple[list[Cause], bool]:
    """Return the causes, and whether there was time for all remedies."""
    with temporary_folder() as folder:
        copy = WorkingCopy.of(model, WeightStore(Path(folder, "weights")))
        copy.name_nodes()
        copy.input_sets = timed.input_sets[:1]
        suspects, is_complete = _apply_remedies(timed, copy)
        suspects = [suspect for suspect in suspects if _share(timed, suspect.kernels) >= MIN_GAIN]
        if not suspects:
            return [], is_complete
        if not (timed.run.engine.device.is_cpu and timed.affords(loads=3, runs=2)):
            clear = [suspect for suspect in suspects if _wasted_share(timed, suspect) >= CLEAR_SHARE]
            return [_cause(timed, suspect) for suspect in clear], is_complete
        remedied = load(timed.run, model, [copy])
        try:
            return _borne_out(timed, suspects, remedied), is_complete
        finally:
            remedied.close()


def _apply_remedies(timed: TimedModel, copy: WorkingCopy) -> tuple[list[Suspect], bool]:
    remedies = [remedy for remedy in remedies_for("speed_up", timed.run.hook) if remedy.names_a_cause]
    by_node: dict[str, list[int]] = {}
    for index, entry in enumerate(timed.operators):
        for name in entry["source_nodes"]:
            by_node.setdefault(name, []).append(index)
    found, removers, is_complete = dict[Remedy, list[str]](), dict[str, Remedy](), True
    deadline = time.thread_time() + MATCHING_SECONDS
    for remedy in remedies:
        if not (is_complete := time.thread_time() <= deadline):
            break
        if changes := _changes(timed, remedy, copy):
            left = {node.name for graph in all_graphs(copy.proto.graph) for node in graph.node}
            gone = [name for name in by_node if name not in left and name not in removers]
            removers |= dict.fromkeys(gone, remedy)
            found[remedy] = [name for change in changes for name in _written_nodes(change, by_node)]
    suspects = []
    for remedy, touched in found.items():
        # A node counts for the remedy that removes it, and not for those that prepare that or tidy up.
        nodes = [name for name in touched if removers.get(name, remedy) is remedy]
        kernels = sorted({index for name in nodes for index in by_node[name]})
        suspects.append(Suspect(remedy, nodes, [timed.operators[index] for index in kernels]))
    return suspects, is_complete


def _written_nodes(change: Change, by_node: Mapping[str, Sequence[int]]) -> list[str]:
    """Return the user's nodes in a change, unless the engine has made one kernel of them by itself."""
    known = [*dict.fromkeys(filter(None, (name_as_written(name, by_node) for name in change.nodes)))]
    kernels = {index for name in known for index in by_node[name]}
    return known if len(kernels) > 1 or len(known) == 1 else []


def _changes(timed: TimedModel, remedy: Remedy, copy: WorkingCopy) -> Sequence[Change]:
    changed = copy.copy()
    try:
        changes = remedy.apply(changed)
    except Exception as error:
        timed.run.console.debug(f"the remedy {remedy.name} failed with {error!r}")
        return []
    if changes:
        copy.proto = changed.proto
    return changes


def _borne_out(timed: TimedModel, suspects: Sequence[Suspect], remedied: Model) -> list[Cause]:
    """Return the causes whose kernels take less time in a profile of the model with all the remedies."""
    sets = timed.input_sets
    runs = PROFILED_RUNS if timed.affords(loads=3, runs=4 * PROFILED_RUNS) else 1
    # The sizes of several sets may differ, and both profiles need the same.
    before = _profile(timed.run.model, timed, runs) if len(sets) > 1 else timed.operators
    after = _profile(remedied, timed, runs)
    drift, causes = _drift(before, after), []
    written = {name for entry in before for name in entry["source_nodes"]}
    for suspect in suspects:
        # The engine may now fuse the nodes into a neighbour, whose time then counts on both sides.
        nodes = set(suspect.nodes)
        for profile in (before, after, before):
            nodes |= {n for entry in _touching(profile, nodes, written) for n in _origins(entry, written)}
        old, new = (time_of(_touching(profile, nodes, written)) for profile in (before, after))
        own = time_of(_touching(before, set(suspect.nodes), written))
        saved = min(old - new / drift, own)
        # Kernels that were near the peak need more evidence, as their noise alone is a share of the whole.
        least = MIN_GAIN if _wasted_share(timed, suspect) >= MIN_GAIN else CLEAR_SHARE
        if saved > max(MIN_KERNEL_GAIN * own, least * time_of(before)):
            causes.append(_cause(timed, suspect, 100 * saved / time_of(before)))
    if causes and timed.kernel_ms < EXACT_PROFILE_MS:
        original, faster = timed.run.model.inference(), remedied.inference()
        timed.burst_ms(original, sets[:1])
        if not saving(
            lambda: timed.burst_ms(original, sets[:1]), lambda: timed.burst_ms(faster, sets[:1]), MIN_GAIN
        ):
            return []
    return causes


def _profile(model: Model, timed: TimedModel, runs: int) -> Sequence[Entry]:
    trace = model.profile([timed.input_sets[0]] * (1 + runs), 1)
    return for_one_run(tabulate_operators(trace), runs, trace.scales)


def _touching(operators: Sequence[Entry], nodes: set[str], written: Container[str]) -> list[Entry]:
    """Return the kernels of these nodes of the user's, and of what has replaced them."""
    return [entry for entry in operators if not nodes.isdisjoint(_origins(entry, written))]


def _origins(entry: Entry, written: Container[str]) -> list[str]:
    return [origin for name in entry["source_nodes"] if (origin := name_as_written(name, written))]


def _drift(before: Sequence[Entry], after: Sequence[Entry]) -> float:
    """Return how many times as long the machine now takes, by the kernels that both profiles have."""
    floor = 0.002 * time_of(before)
    old = {(e["op_type"], *e["source_nodes"]): e["typical_us"] for e in before if e["typical_us"] > floor}
    ratios = [
        entry["typical_us"] / old[key]
        for entry in after
        if entry["typical_us"] and (key := (entry["op_type"], *entry["source_nodes"])) in old
    ]
    return min(max(statistics.median(ratios), 0.7), 1.4) if len(ratios) >= 5 else 1.0


def _wasted_share(timed: TimedModel, suspect: Suspect) -> float:
    """Return the share of the time that is in touched kernels which do little arithmetic."""
    if not timed.run.engine.device.is_cpu:
        return _share(timed, [entry for entry in suspect.kernels if not entry["macs"]])
    peaks = measure_peaks(timed.run.engine.threads)
    return _share(timed, [entry for entry in suspect.kernels if is_far_from_peak(entry, peaks)])


def _share(timed: TimedModel, kernels: Sequence[Entry]) -> float:
    return time_of(kernels) / time_of(timed.operators)


def _cause(timed: TimedModel, suspect: Suspect, saved_percent: float | None = None) -> Cause:
    percent, nodes = 100 * _share(timed, suspect.kernels), list(dict.fromkeys(suspect.nodes))
    return Cause(suspect.remedy.name, suspect.remedy.cause, ADVICE, percent, saved_percent, nodes)
