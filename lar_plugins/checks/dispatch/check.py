"""The dispatch check, stage by stage."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, get_args

from lar import Check, Finding, GraphModel, Iteration, Need, Result, Run, text
from lar.graph import modules
from lar.judging import error_at
from lar.models.stepped import Call, SteppedModel
from lar.results import Column, Table, terminal
from lar.tensors import Value
from lar_plugins.checks.dispatch.account import Fate, Ledger, Status, account_all, copies
from lar_plugins.checks.dispatch.result import CHECK, TITLE, describe, short_name

TYPES_SHOWN = 8
SETS_AT_ONCE = 16
"""Input sets that share a profiling session."""

Inputs = Mapping[str, Value]


class DispatchCheck(Check):
    name, title = CHECK, TITLE
    flavours = ("mdl", "generation")
    executor_needs = (Need.ONE_DEVICE, Need.WHOLE_GRAPH)
    is_resumable = False
    sees_outputs = True

    def __init__(self) -> None:
        self._waiting: list[Inputs] = []
        self._ledgers: defaultdict[GraphModel, Ledger] = defaultdict(Ledger)
        """One for each of the model's files that has run."""
        self._sets_profiled = 0

    def why_not(self, run: Run) -> str | None:
        is_idle = run.engine.device.is_cpu and not self.is_required
        return "the model runs on the CPU; --device names another" if is_idle else None

    def check(self, run: Run, iteration: Iteration) -> None:
        self._waiting.append(iteration.inputs)
        if len(self._waiting) == SETS_AT_ONCE:
            self._profile(run)

    def result(self, run: Run) -> Result | None:
        if self._waiting and not run.interrupted:
            self._profile(run)
        if not any(ledger.runs for ledger in self._ledgers.values()):
            return None
        device = run.engine.device
        fates, ledger = account_all(self._ledgers, device.provider)
        for finding in _findings(run, fates, ledger):
            run.add_finding(finding)
        counts = Counter(fate.status for fate in fates)
        self.sets_checked = self._sets_profiled  # Those that still wait do not count.
        coverage = self.coverage(run)
        data = {
            "device": device.name,
            "runs": ledger.runs,
            "coverage": coverage.as_json(),
            "counts": {status: counts[status] for status in get_args(Status)},
            "copies": copies(ledger),
            "has_launch_times": ledger.has_launch_times,
            "nodes": [_entry(fate, ledger) for fate in fates],
        }
        return describe(data, coverage)

    def _profile(self, run: Run) -> None:
        sets, self._waiting = self._waiting, []
        model = run.model
        by_file = _calls_of(model, sets) if isinstance(model, SteppedModel) else {run.graph_model: sets}
        for file, calls in by_file.items():
            # A device compiles its programs in the first run, which would swamp the shares of the time.
            self._ledgers[file].add(file.profile([calls[0], *calls], 1))
        self._sets_profiled += len(sets)


def _calls_of(model: SteppedModel, sets: Sequence[Inputs]) -> dict[GraphModel, list[Inputs]]:
    """Return, by file, the inputs of the first call of each phase. Further steps run the same nodes."""
    first: dict[tuple[GraphModel, str], Inputs] = {}

    def keep(call: Call) -> nullcontext[Inputs]:
        return nullcontext(first.setdefault((call.model, call.label), call.inputs))

    for inputs in sets:
        model.replay(inputs, keep)
    return {file: [inputs for (own, _), inputs in first.items() if own is file] for file, _ in first}


def _entry(fate: Fate, ledger: Ledger) -> dict[str, Any]:
    usage = ledger.kernels.get(fate.kernel or "")
    return {
        "name": fate.node.name,
        "op_type": fate.node.op_type,
        "scope": fate.node.place(),
        **modules.as_json(fate.node.module),
        "status": fate.status,
        "kernel": fate.kernel,
        "kernel_type": usage and usage.op_type,
        "provider": fate.provider,
    }


def _findings(run: Run, fates: Sequence[Fate], ledger: Ledger) -> Iterator[Finding]:
    def having(status: Status) -> list[Fate]:
        return [fate for fate in fates if fate.status == status]

    def finding(found: list[Fate], what: str, *advice: str, is_error: bool = False) -> Finding:
        first, message = found[0].node, f"{text.count(len(found), 'node')} {what}"
        data = {"status": found[0].status, "nodes": [fate.node.name for fate in found]}
        error = error_at(CHECK, message, None, first, None, [*_by_type(found, ledger), *advice], data)
        return error if is_error else replace(error, severity="warning")

    if found := having("fallback"):
        providers = sorted({fate.provider for fate in found if fate.provider})
        places = " or ".join(map(short_name, providers))
        what = f"fell back from {run.engine.device.name} to {places}"
        yield finding(found, what, is_error=run.flags["fail_on_fallback"])
    if found := having("dead"):
        waste = "The engine runs dead nodes all the same: remove them from the model."
        advice = [waste] if any(fate.kernel for fate in found) else []
        yield finding(found, "dispatched nothing that an output needs (dead)", *advice)
    if found := having("not_taken"):
        yield finding(found, "dispatched nothing, in a branch not taken or a loop of no trips")
    if found := having("untraced"):
        why = "engine's graph could not be saved" if ledger.is_whole else "profiler reached its event cap"
        yield finding(found, f"could not be traced to a kernel, as the {why}")


def _by_type(fates: Sequence[Fate], ledger: Ledger) -> list[str]:
    groups: dict[str, list[Fate]] = {}
    for fate in fates:
        groups.setdefault(fate.node.op_type, []).append(fate)
    shares = {
        op_type: ledger.percent(list({fate.kernel for fate in group if fate.kernel}))
        for op_type, group in groups.items()
    }
    rows = []
    for op_type in sorted(groups, key=lambda op_type: (-shares[op_type], -len(groups[op_type]))):
        names = [modules.label(fate.node.name, fate.node.module) for fate in groups[op_type]]
        shown = text.listing(names, 3 if len("".join(names[:3])) < 40 else 1)
        rows.append((len(names), op_type, shares[op_type] if any(shares.values()) else None, shown))
    table = Table(["nodes", "type", Column("time", "{:.1f}%".format), "names"], rows, brief=TYPES_SHOWN)
    return [line.removeprefix("  ") for line in terminal.render_block(table)]
