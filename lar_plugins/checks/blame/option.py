"""--blame, stage by stage."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lar import EngineError, GraphModel, Iteration, Need, Option, ReferenceModel, Run, UsageError, text
from lar.experiment.mixture import Mixture
from lar.experiment.swaps import ModelPart
from lar.graph import Graph
from lar.judging import Judge
from lar.judging.examples import SAMPLE_ITEMS, Example, ExamplePool, count_items, for_ranking
from lar.judging.in_run import judge_for_trials
from lar.judging.keys import REFERENCE
from lar.models.stepped import graph_files
from lar.remedies.opsets import with_opset
from lar.tensors import Value
from lar_plugins.checks.blame.differences import find_differences
from lar_plugins.checks.blame.ranking import PartRanking, figures
from lar_plugins.checks.blame.result import CHECK, describe

NOISE = 1e-8
"""A loss this small is what another order of a sum gives."""


class Blame(Option):
    flavours = ("mdl", "generation")
    executor_needs = (Need.ONE_PROCESS, Need.ONE_DEVICE, Need.WHOLE_GRAPH)
    is_resumable = False

    def __init__(self) -> None:
        self._pool = ExamplePool(most=SAMPLE_ITEMS)

    def lar_after_load(self, run: Run) -> None:
        reference = run.stash[REFERENCE]
        if reference and reference.other_engine:
            raise UsageError(
                "--blame exchanges parts of two files, and cannot mix two engines",
                "--compare alone says where their difference starts and where it grows.",
            )
        if reference is None or reference.model.path.resolve() == run.model.path.resolve():
            raise UsageError("--blame needs --compare with another model's file")
        self._reference: ReferenceModel = reference
        other = reference.model
        if len(graph_files(other)) != len(run.model.parts):
            reason = "has other files than the model" if graph_files(other) else "is a closed box"
            raise UsageError(f"--blame cannot take parts from {other.path}, which {reason}")
        if any(node.op_type == "QuantizeLinear" for f in graph_files(run.model) for node in f.graph.nodes):
            raise UsageError(
                f"--blame cannot put parts into {run.model.path}, which has quantised activations",
                "Name the float model first, and this one after --compare.",
            )

    def lar_after_iteration(self, run: Run, iteration: Iteration) -> None:
        self._pool.add(run, iteration)

    def lar_run_job(self, run: Run) -> None:
        if run.interrupted or not self._pool.items_seen:
            return
        self._pool.add_text(run)
        self._run, other = run, self._reference.model
        examples = for_ranking(run.model, self._pool.shuffled())
        rules = _rules(run, examples[0])
        whole = rules.after(self._predict_other, examples)
        for model in (run.model, other):
            model.release()
        ranking, (graphs, parts) = PartRanking(run, rules, examples, whole), self._find_parts()
        data: dict[str, Any] = {"reference": other.path, "whole": figures(whole)}
        data |= {"items": count_items(examples), "differing": len(parts), "parts": [], "modules": []}
        if parts and whole.loss:
            data |= ranking.measure(self._mix(graphs, parts), parts)
        elif whole.loss > NOISE:
            run.warn_of_gap(CHECK, "the outputs differ, but --blame finds no part that it can exchange")
        run.add_result(describe(data))

    def _predict_other(self, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
        reference, model = self._reference, self._run.model
        if model.is_stepped:
            with reference.blamed():
                return reference.model.trial_outputs(inputs)
        return dict.fromkeys(port.name for port in model.signature.outputs) | reference.outputs_for(inputs)

    def _find_parts(self) -> tuple[dict[GraphModel, Graph], list[ModelPart]]:
        graphs, parts, unmatched = dict[GraphModel, Graph](), list[ModelPart](), list[str]()
        for file, other in zip(graph_files(self._run.model), graph_files(self._reference.model), strict=True):
            opset = max(file.graph.opset, other.graph.opset)
            graphs[file] = with_opset(file.graph, opset)
            found = find_differences(graphs[file], with_opset(other.graph, opset))
            parts += found.parts
            unmatched += (node.name for node in found.unmatched)
        if unmatched:
            nodes = f"{text.count(len(unmatched), 'node')}: {text.listing(unmatched, 3)}"
            self._run.warn_of_gap(CHECK, f"--blame cannot cut out the counterparts of {nodes}")
        return graphs, parts

    def _mix(self, graphs: Mapping[GraphModel, Graph], parts: Sequence[ModelPart]) -> Mixture:
        files = graph_files(self._reference.model)
        opsets = [opset for file in files for opset in file.graph.proto.opset_import]
        try:
            return Mixture(self._run.model, graphs, parts, opsets)
        except EngineError as error:
            message = "--blame: the parts of the two models do not fit together"
            raise UsageError(message, *error.details) from error


def _rules(run: Run, example: Example) -> Judge:
    """Return the rules by which the outputs are scored.

    Without a gate, scores for classes are ranked by the KL divergence, the outputs of another sure task by
    that task's loss, and other floats by the SNR.
    """
    gates = run.gates
    judged = {name: value for name, value in example.truth.items() if not gates.ignores(name)}
    floats = {n: v for n, v in judged.items() if isinstance(v, np.ndarray) and v.dtype.kind == "f"}
    rules = judge_for_trials(run, example)
    task = rules.task if rules.task and floats.keys() <= set(rules.task.outputs) else None
    # Labels change in steps, which would drown the small costs of single parts.
    ranked = {*floats, *(task.outputs if task and not task.has_classes else ())}
    labels = [re.compile(f"^{re.escape(name)}$") for name in judged if floats and name not in ranked]
    if labels:
        rules = judge_for_trials(
            run, example._replace(truth={n: v for n, v in judged.items() if n in ranked})
        )
    if not gates.bounds:
        has_classes = run.model.is_stepped or (task and task.has_classes)
        if has_classes and all(value.shape[-1:] > (1,) for value in floats.values()):
            gates = gates._replace(max_kl=1)
        elif task and task.is_sure:
            gates = gates._replace(min_agreement=task.default_agreement)
        else:
            gates = gates._replace(min_snr=0)
    rules.gates = gates._replace(ignore=[*gates.ignore, *labels])
    return rules
