"""The results of a comparison, over all input sets."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lar import text
from lar.comparison.by_module import summary as by_module
from lar.comparison.lockstep import Measure
from lar.graph import Graph, Tensor, modules
from lar.judging import computed_on
from lar.judging.output_table import render_outputs, spell_rule
from lar.judging.outputs import spell_figure
from lar.results.coverage import Coverage
from lar.tensors import Discrepancy, decibels
from lar_plugins.checks.compare.variants import describe_covered, one_sided

ROWS_SHOWN = 5


class Onset:
    """The noise in loops at the trip where a difference first shows. Later trips pass it to every node."""

    def __init__(self) -> None:
        self.noise: dict[Tensor, float] = {}
        self._trips: tuple[int, ...] | None = None

    def add(self, measure: Measure) -> None:
        tensor, trips, discrepancy, _ = measure
        if not trips:
            return
        if self._trips is None or tensor not in self.noise or self._trips[: len(trips)] == trips:
            self.noise[tensor] = discrepancy.noise_ratio
        if self._trips is None and not discrepancy.passed:
            self._trips = trips


def entries(graph: Graph, totals: Mapping[Tensor, Discrepancy], onset: Onset) -> list[dict[str, Any]]:
    overall = {tensor: total.noise_ratio for tensor, total in totals.items()}
    noise = overall | onset.noise
    incoming, outputs = _incoming_noise(graph, noise, overall), set(graph.main.outputs)
    return [
        {
            "name": tensor.name,
            "node": tensor.producer and tensor.producer.name,
            "op_type": tensor.producer and tensor.producer.op_type,
            "scope": tensor.place(),
            "module": tensor.module and tensor.module.name,
            "is_output": tensor in outputs,
            **totals[tensor].as_json(),
            "input_snr_db": decibels(incoming[tensor]),
            "output_snr_db": decibels(noise[tensor]),
            # Nothing is added to an error that is infinite already.
            "growth": noise[tensor] - incoming[tensor] if math.isfinite(incoming[tensor]) else 0,
        }
        for tensor in graph.tensors.values()
        if tensor in totals
    ]


def _incoming_noise(
    graph: Graph, noise: Mapping[Tensor, float], overall: Mapping[Tensor, float]
) -> dict[Tensor, float]:
    """Return, for each tensor, the most noise among the nearest compared tensors that it is made of."""
    incoming: dict[Tensor, float] = {}
    for tensor in graph.tensors.values():
        node = tensor.producer or (tensor.scope.owner if tensor.kind == "argument" else None)
        sources = list(filter(None, node.inputs)) if node else []
        bodies = tensor.producer.bodies if tensor.producer else []
        noises = [noise.get(source, incoming.get(source, 0.0)) for source in sources]
        noises += (overall.get(end, incoming.get(end, 0.0)) for body in bodies for end in body.outputs)
        incoming[tensor] = max(noises, default=0.0)
    return incoming


def verdict(section: Mapping[str, Any], tolerance: str, coverage: Coverage) -> str:
    tensors, outputs, against = section["tensors"], section["outputs"], f"compare with {section['reference']}"
    if not tensors:
        return f"{against}: nothing was compared before the run stopped"
    rule, noun = spell_rule(section, tolerance), "output" if section["outputs_only"] else "tensor"
    judged = [output for output in outputs if output["judged_by"] or not output["passed"]]
    if not section["outputs_only"]:
        named = {output["name"] for output in outputs}
        judged += (tensor for tensor in tensors if not (tensor["is_output"] and tensor["name"] in named))
    counted, wrong = text.count(len(judged), noun), sum(not entry["passed"] for entry in judged)
    if wrong:
        words = f"FAILED, {wrong:,} of {counted} {'beyond' if section['gates'] else 'over'} {rule}"
    elif alone := section["outputs_on_one_side"]:
        words = f"FAILED, {text.count(len(alone), 'output')} on one side only"
    elif breaking := one_sided(section["input_variants"]):
        words = f"FAILED, only one of the models runs with {text.listing(breaking)}"
    elif not section.get("modules_passed", True):
        words = "FAILED, a module differs"
    elif section.get("is_broken"):
        words = "FAILED, only the reference runs on some inputs"
    else:
        words = f"{coverage.passed}, {counted} within {rule}"
    return f"{against}: {words}"


def render(section: Mapping[str, Any], tolerance: str, coverage: Coverage) -> list[str]:
    tensors, lines = section["tensors"], [verdict(section, tolerance, coverage)]
    if not tensors:
        return lines
    lines += [f"  {extent(section, coverage)}", *computed_on.render(section)]
    lines += (f"  {line}" for line in by_module.render(section)) if "modules" in section else ()
    lines += (f"  {line}" for line in describe_covered(section["input_variants"]))
    lines += [*render_outputs(section["outputs"]), *(f"  {line}" for line in masks(section))]
    judged = (*section["outputs"], *(() if section["outputs_only"] else tensors))
    if not all(entry["passed"] for entry in judged) and not all(tensor["is_output"] for tensor in tensors):
        steps = [
            (spell_snr(t["input_snr_db"]), spell_snr(t["output_snr_db"]), t["op_type"], modules.placed(t))
            for t in growing(tensors)[:ROWS_SHOWN]
        ]
        lines += text.table(
            [("SNR in", "out", "type", "where error grows most")] * bool(steps) + steps, right=[0, 1]
        )
    return lines


def growing(tensors: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return the tensors whose nodes add to the error, the worst first."""
    return sorted(
        (t for t in tensors if float(t["growth"]) > 0 and t["node"]), key=lambda t: -float(t["growth"])
    )


def masks(section: Mapping[str, Any]) -> Iterator[str]:
    if names := section["harmless_masks"]:
        yield f"a mask's large negative value differs, without effect, in {text.listing(names, 2)}"


def extent(section: Mapping[str, Any], coverage: Coverage) -> str:
    return ", ".join(_extent(section, coverage))


def _extent(section: Mapping[str, Any], coverage: Coverage) -> Iterator[str]:
    if section["sets"] > 1:
        yield (
            text.count(coverage.checked, "item")
            if coverage.noun == "item"
            else f"{section['sets']:,} input sets"
        )
    if section["outputs_only"]:
        inner = sum(not tensor["is_output"] for tensor in section["tensors"])
        yield f"{text.count(inner, 'inner tensor')} measured, but not judged" if inner else "outputs only"
    else:
        yield f"{len(section['skipped']):,} skipped"
        if section["unmatched"] and "modules" not in section:
            yield f"{len(section['unmatched']):,} fused away, folded or not in both"
        if section["not_run"]:
            yield f"{len(section['not_run']):,} in subgraphs that did not run on both sides"
    if section["ignored"]:
        yield f"{len(section['ignored']):,} ignored"


def spell_snr(value: float | None) -> str:
    return spell_figure("snr_db", None if value == -math.inf else value)
