"""The finding of a failed comparison."""

from collections.abc import Container, Mapping

from lar import Finding, GraphModel, Iteration, ReproCase, Run, text
from lar.comparison.lockstep import Measure
from lar.comparison.narrowing import FaultyPart
from lar.comparison.quantisation import find_layer, find_misscaled
from lar.experiment.searches import MAX_PRUNED, nodes_since
from lar.graph import Node, Tensor, foldable_nodes, modules
from lar.judging import error_at
from lar.judging.places import output_rows
from lar.references.named import UNOPTIMIZED, NamedReference
from lar.tensors import Tolerance

SUSPECTS_SHOWN = 4
# Ratios of noise to signal.
ROUNDING = 1e-3
QUANTISATION = 0.2


def describe(
    run: Run,
    reference: NamedReference,
    tolerance: Tolerance,
    failures: Mapping[Tensor, Measure],
    compared: Container[Tensor] | None,
    iteration: Iteration,
    part: FaultyPart | None = None,
) -> Finding:
    """Return the finding of a failed comparison.

    `failures` has each tensor's first failure, in order. `compared` is None if only the outputs are judged.
    """
    if part and part.tensor not in failures:
        failures = {part.tensor: Measure(part.tensor, (), part.discrepancy), **failures}
    (tensor, trips, discrepancy, seen), *later = failures.values()
    if reference.is_function:
        return _of_output(run, reference, failures, iteration)
    node, cause, suspects = tensor.producer, None, list[Node]()
    if node and not part and compared is not None:
        node, cause, suspects = _blame(tensor, compared, reference)
    data = {"reference": reference.spec, "trips": trips, "later": [measure.subject.name for measure in later]}
    maker = f"{node.name} ({node.op_type})" if node else "none: it is an input or a weight"
    module = node.module if node and node is not tensor.producer else tensor.module
    rows = [("node", f"{maker}, iteration {iteration.index}"), *modules.rows(module)]
    if seen and seen.origin and (kernel := seen.producer):
        data |= {"kernel": kernel.name, "source_nodes": kernel.source_names}
        if len(kernel.sources) > 1:
            rows.append(("kernel", kernel.describe_kernel()))
    if part:
        data["part"] = [member.name for member in part.nodes]
        rows += text.labelled("part", _describe_part(part))
    elif cause:
        rows.append(("cause", cause))
    data["suspects"] = [suspect.name for suspect in suspects]
    if suspects and not (seen and seen.producer and set(suspects) <= set(seen.producer.sources)):
        names = [f"{suspect.name} ({suspect.op_type})" for suspect in suspects[:SUSPECTS_SHOWN]]
        if more := len(suspects) - len(names):
            names.append(f"and {more:,} more")
        which = "a node before it, whose result only one side has:"
        rows += text.labelled(
            "or", [which if node is tensor.producer else "another node of this step:", *names]
        )
    rows += [*text.labelled("in", tensor.place(trips)), *discrepancy.rows("against")]

    lines = text.table(rows, indent=0)
    if later:
        lines.append(f"{text.count(len(later), 'later tensor differs', 'later tensors differ')} too")
    if compared is None:
        lines.append("Only the outputs were judged, so any node before this one may be the cause.")
    if part and len(part.nodes) > MAX_PRUNED and part.is_smallest:
        lines.append(
            "It takes many nodes to show this, so small errors may be adding up, with no one node at fault."
        )
    if node and node.is_random:
        lines.append("This is a random operator, and the two sides draw different numbers.")
    elif not tolerance.is_default:
        if tensor.is_float and discrepancy.noise_ratio < ROUNDING:
            lines.append(
                f"At {discrepancy.snr_db:.0f} dB overall, this may be rounding, as where large values cancel."
            )
            lines.append(f"Without {tolerance}, lar finds out whether it is.")
    elif discrepancy.noise_ratio < QUANTISATION and reference.is_other_file:
        lines.append("If it is meant to differ, as a quantised copy is, say how much with --min_snr,")
        lines.append("--min_agreement or --max_kl for the outputs, or with --maxerr for every element.")
    elif reference.other_engine:
        lines.append("--repro DIR saves the smallest model that shows this, ready for a bug report.")
    elif reference.spec.lower() in UNOPTIMIZED:
        lines.append("The engine's optimiser has changed the result. Try a lower --opt_level.")

    other = reference.model
    twin = ("compare", other.graph) if reference.is_other_file and isinstance(other, GraphModel) else None
    flags = {"compare": reference.spec, **run.gates.ignore_flags}
    flags |= run.flags.as_given("compare_provider_option")
    case = ReproCase(tensor, trips, iteration, flags, twin=twin, cut_at=part.inputs if part else None)
    message, data = f"{tensor.label} differs from {reference.spec}", data | discrepancy.evidence()
    return error_at("compare", message, tensor.name, node, iteration.index, lines, data, case)


def _blame(
    tensor: Tensor, compared: Container[Tensor], reference: NamedReference
) -> tuple[Node, str | None, list[Node]]:
    """Return the likeliest node since the compared tensors, its fault if that is known, and the others."""
    fixed = foldable_nodes(tensor.scope.graph, also=("Shape", "Size"))
    nodes = nodes_since(tensor, lambda source: source in compared or source.producer in fixed)
    if reference.is_other_file and isinstance(other := reference.model, GraphModel):
        node = find_misscaled([*nodes, *tensor.consumers], other.graph)
        if node and node not in tensor.consumers:
            return node, "in one file, the same codes are made and read with unlike scales or zero points", []
    layer = find_layer(nodes)
    return layer, None, [node for node in nodes if node is not layer]


def _of_output(
    run: Run, reference: NamedReference, failures: Mapping[Tensor, Measure], iteration: Iteration
) -> Finding:
    """Return the finding against a reference that shows only its outputs, so that no node can be blamed."""
    (tensor, _, discrepancy, _), *later = failures.values()
    rows = output_rows(run, tensor.name, discrepancy, iteration.index, f"iteration {iteration.index}")
    lines = text.table([*rows, *discrepancy.rows("against")], indent=0)
    if others := [measure.subject.name for measure in later]:
        lines.append(f"These differ too: {text.listing(others)}")
    lines.append("If it is meant to differ, say how much with --min_agreement, --min_snr or --maxerr.")
    data = {"reference": reference.spec, "later": others, **discrepancy.evidence()}
    message = f"{tensor.label} differs from {reference.spec}"
    return error_at("compare", message, tensor.name, None, iteration.index, lines, data)


def _describe_part(part: FaultyPart) -> list[str]:
    if len(part.nodes) == 1:
        return ["this node alone, which differs on the same inputs"]
    names = [f"{node.name} ({node.op_type})" for node in part.nodes[-SUSPECTS_SHOWN:]]
    fewer = "no smaller part was found" if part.is_smallest else "time ran out to try fewer"
    if earlier := len(part.nodes) - len(names):
        names.insert(0, f"{earlier:,} earlier nodes, and")
    return [f"these {len(part.nodes):,} nodes differ when compiled together, and {fewer}:", *names]
