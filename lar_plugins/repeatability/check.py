"""Comparing whole tensors between runs, as many at a time as fit the budget."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lar import Finding, GraphModel, Iteration, Option, Run, UsageError, hookimpl, text
from lar.graph import Builder, Merge, Node, Probe, Ref, Tensor
from lar.tensors import Array, Value

CHECK = "check_var_value"
BUDGET_BYTES = 256 * 10**6
"""For the tensors of one run. The first run's are held beside those of a repeat."""


class SizeProbe(Probe):
    readings = {"elements": Merge.MAX}  # noqa: RUF012

    def wants(self, tensor: Tensor) -> bool:
        return tensor.kind == "computed" and tensor.dtype is not None and tensor.scope.owner is None

    def measure(self, ops: Builder, tensor: Tensor) -> Mapping[str, Ref]:
        assert tensor.dtype
        # Size has no kernel for the newer types.
        counted = (
            ops.ref(tensor) if tensor.dtype.is_native and tensor.dtype.name != "float16" else ops.flat(tensor)
        )
        return {"elements": ops.vector(ops("Size", counted))}


class Difference(NamedTuple):
    tensor: Tensor
    repeat: int
    first: Array
    later: Array


class RepeatabilityCheck(Option):
    flavours = ("mdl",)

    def __init__(self, repeats: int, start: int) -> None:
        self._repeats, self._start = repeats, start

    @hookimpl
    def lar_before_outspec(self, run: Run) -> None:
        assert isinstance(run.model, GraphModel)
        self._model = run.model
        self._watch = run.model.watch(SizeProbe())
        computed = [tensor for tensor in run.model.graph.tensors.values() if tensor.kind == "computed"]
        tensors = [tensor for tensor in computed if tensor in self._watch.tensors]
        if self._start and self._start >= len(tensors):
            raise UsageError(
                f"--{CHECK}: there is no tensor number {self._start}; the model has {len(tensors):,}"
            )
        self._tensors = tensors[self._start :] + tensors[: self._start]
        self._skipped = [tensor.label for tensor in computed if tensor not in self._watch.tensors]

    @hookimpl(trylast=True)
    def lar_before_iteration(self, run: Run, iteration: Iteration) -> None:
        if iteration.index:
            return
        readings = self._watch.read(iteration)
        self._watch.rest()
        groups = list(
            _group(self._tensors, dict(zip(readings.tensors, readings.values["elements"], strict=True)))
        )
        section: dict[str, Any] = {
            "repeats": self._repeats,
            "checked": 0,
            "skipped": self._skipped,
            "passed": True,
        }
        with run.console.progress("comparing runs", len(groups)) as advance:
            for group in groups:
                section["checked"] += len(group)
                if difference := self._compare(group, iteration.inputs):
                    section["passed"] = False
                    run.add_finding(_describe(difference, iteration.index))
                    break
                advance()
        run.report[CHECK] = section
        if self._skipped:
            what = (
                f"{text.count(len(self._skipped), 'value')} in subgraphs, or of a type that it cannot compare"
            )
            run.add_finding(
                Finding(CHECK, "warning", f"--{CHECK} skipped {what}: {text.listing(self._skipped)}")
            )

    @hookimpl(trylast=True)
    def lar_after_run(self, run: Run) -> None:
        if section := run.report.get(CHECK):
            tensors, repeats = text.count(section["checked"], "tensor"), text.count(self._repeats, "repeat")
            verdict = "passed" if section["passed"] else "FAILED"
            run.console.show(
                f"{CHECK}: {verdict}, {tensors} compared in {repeats}, {len(self._skipped):,} skipped"
            )

    def _compare(self, group: Sequence[Tensor], inputs: Mapping[str, Value]) -> Difference | None:
        """Return the difference in the earliest tensor that shows one in any repeat."""
        fetch = self._model.fetch(group)
        truth = list(map(np.asarray, fetch(inputs)))
        difference = None
        for repeat in range(1, self._repeats + 1):
            for position, (first, later) in enumerate(
                zip(truth, map(np.asarray, fetch(inputs)), strict=False)
            ):
                if first.shape != later.shape or _differs(first, later).any():
                    difference = Difference(group[position], repeat, first, later)
                    del truth[position:]
                    break
            if not truth:
                break
        return difference


def _group(tensors: Sequence[Tensor], elements: Mapping[Tensor, float]) -> Iterator[list[Tensor]]:
    group: list[Tensor] = []
    used = 0.0
    for tensor in tensors:
        assert tensor.dtype
        size = elements[tensor] * max(1, tensor.dtype.bits // 8)
        if group and used + size > BUDGET_BYTES:
            yield group
            group, used = [], 0
        group.append(tensor)
        used += size
    if group:
        yield group


def _differs(first: Array, later: Array) -> Array:
    """By bits, so that a NaN equals itself, and 0 differs from -0."""
    if first.dtype == object:
        return np.asarray(first != later)
    return np.asarray(first.view(f"u{first.itemsize}") != later.view(f"u{later.itemsize}"))


def _random_ancestor(tensor: Tensor) -> Node | None:
    pending = [tensor.producer] if tensor.producer else []
    seen = set(pending)
    for node in pending:  # The list grows as it is walked.
        if node.is_random:
            return node
        inner = (member for body in node.bodies for member in body.nodes)
        for other in (*inner, *(source.producer for source in node.inputs if source)):
            if other and other not in seen:
                seen.add(other)
                pending.append(other)
    return None


def _describe(difference: Difference, iteration: int) -> Finding:
    tensor, repeat, first, later = difference
    node = tensor.producer
    assert node
    data: dict[str, Any] = {"repeat": repeat}
    if first.shape != later.shape:
        change = f"the shape was {text.shape(first.shape)}, then {text.shape(later.shape)}"
    else:
        changed = _differs(first, later)
        index = tuple(map(int, np.unravel_index(changed.argmax(), changed.shape)))
        data |= {"index": index, "values": [first.item(index), later.item(index)]}
        where = f"at {list(index)} of {text.shape(first.shape)}"
        change = f"{first[index]!s}, then {later[index]!s} {where}; {int(changed.sum()):,} differ"
    rows = [
        ("node", f"{node.name} ({node.op_type}), repeat {repeat}"),
        *(("in", place) for place in tensor.place()),
    ]
    rows.append(("value", change))
    if cause := _random_ancestor(tensor):
        data["random_operator"] = cause.name
        rows.append(("cause", f"the random operator {cause.name} ({cause.op_type})"))
    else:
        rows.append(("cause", "no random operator leads here; try --multithread 1"))
    message = f"{tensor.label} differs between runs on the same inputs"
    return Finding(
        CHECK,
        "error",
        message,
        tensor.name,
        node.name,
        node.op_type,
        iteration,
        text.table(rows, indent=0),
        data,
    )
