"""Outputs that another engine changes, although each of its steps only rounds otherwise.

Against a device or an unoptimised run, that is no fault and passes. An upgrade is different: whoever has
stored the outputs, as in an index of embeddings, has to know that they change.
"""

from collections.abc import Mapping

from lar import Finding, Iteration, ReproCase, Run, text
from lar.comparison.lockstep import Measure
from lar.comparison.models import ModelComparison
from lar.comparison.movement import is_chosen
from lar.graph import Tensor
from lar.judging import error_at, spell_figure
from lar.references.named import NamedReference
from lar.tensors import Discrepancy, Tolerance, Value
from lar_plugins.checks.compare import course
from lar_plugins.checks.compare.failure import ROUNDING

KIND = "drift"


def is_felt(output: Tensor, pair: tuple[Value, Value], tolerance: Tolerance) -> bool:
    """Return whether an output has changed as a whole, and not just in a few elements or by a near tie."""
    noise = Discrepancy(tolerance).add(*pair).noise_ratio
    return (
        output.is_float and noise > max(ROUNDING, tolerance.of(output.key).rounding) and not is_chosen(output)
    )


def describe(
    run: Run,
    reference: NamedReference,
    walk: ModelComparison,
    failures: Mapping[Tensor, Measure],
    iteration: Iteration,
) -> Finding | None:
    """Return the finding of failures that rounding explains, at the node where the difference starts."""
    outputs = [tensor for tensor in failures if tensor in tensor.scope.graph.main.outputs]
    ends = outputs or list(failures)
    if not (start := course.first_to_differ(walk.latest, ends)):
        return None
    steps, (shown, _, found, _) = course.trace(walk, walk.latest, ends), failures[ends[0]]
    error = f"{found.max_abs:.3g} at most, with an SNR of {spell_figure('snr_db', found.snr_db)}"
    rows = [*course.rows(steps), ("ends in", f"{shown.name}: {error}, iteration {iteration.index}")]
    lines = [
        *text.table(rows, indent=0),
        "No node is faulty: on equal inputs, each differs by rounding at most.",
    ]
    if found.tolerance.is_default:
        lines.append(
            "The model magnifies that. Say how much change it can bear with --min_agreement or --min_snr."
        )
    exact = {"rtol": 0, "atol": 0} if found.tolerance.is_additive else {"maxerr": 0}
    flags = {"compare": reference.spec, **exact, **run.flags.as_given("compare_provider_option")}
    case = ReproCase(start, (0,) * len(start.loops), iteration, flags)
    data = {"reference": reference.spec, "kind": KIND, "changed": shown.name, "course": steps}
    data |= {"source_nodes": steps["starts"]["source_nodes"], **found.evidence()}
    message = f"{shown.label} differs from {reference.spec}"
    return error_at("compare", message, start.name, start.producer, iteration.index, lines, data, case)
