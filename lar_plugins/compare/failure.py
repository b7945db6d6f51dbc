"""The finding of a failed comparison."""

from collections.abc import Mapping

from lar import Finding, GraphModel, Iteration, Run, Scene, text
from lar.graph import Tensor
from lar.tensors import Tolerance
from lar_plugins.compare.lockstep import Measure
from lar_plugins.compare.reference import Reference

# Ratios of noise to signal.
ROUNDING = 1e-3
QUANTISATION = 0.2


def describe(
    run: Run, reference: Reference, failures: Mapping[Tensor, Measure], iteration: Iteration
) -> Finding:
    """`failures` has each tensor's first, in order."""
    (tensor, trips, discrepancy, seen), *later = failures.values()
    node = tensor.producer
    data = {"reference": reference.spec, "trips": trips, "later": [measure.subject.name for measure in later]}
    maker = f"{node.name} ({node.op_type})" if node else "none: it is an input or a weight"
    rows = [("node", f"{maker}, iteration {iteration.index}")]
    if seen and seen.origin and (kernel := seen.producer):
        data |= {"kernel": kernel.name, "source_nodes": kernel.source_names}
        if len(kernel.sources) > 1:
            rows.append(("kernel", kernel.describe_kernel()))
    rows += [*text.labelled("in", tensor.place(trips)), *discrepancy.rows("against")]

    lines = text.table(rows, indent=0)
    if later:
        lines.append(f"{text.count(len(later), 'later tensor differs', 'later tensors differ')} too")
    if node and node.is_random:
        lines.append("This is a random operator, and the two sides draw different numbers.")
    elif discrepancy.noise_ratio < ROUNDING and tensor.is_float and discrepancy.max_rel < 10 * ROUNDING:
        lines.append(
            f"At {discrepancy.snr_db:.0f} dB overall, this looks like rounding: try a larger --maxerr."
        )
    elif run.tolerance == Tolerance() and discrepancy.noise_ratio < QUANTISATION and reference.is_other_file:
        lines.append("A quantised or float16 copy always differs a little: set how much with --maxerr.")

    twin = ("compare", reference.model.graph) if isinstance(reference.model, GraphModel) else None
    scene = Scene(
        tensor, trips, iteration, {"compare": reference.spec}, twin=twin if reference.is_other_file else None
    )
    return Finding(
        "compare",
        "error",
        f"{tensor.label} differs from {reference.spec}",
        tensor.name,
        node.name if node else None,
        node.op_type if node else None,
        iteration.index,
        lines,
        data | discrepancy.evidence(),
        scene,
    )
