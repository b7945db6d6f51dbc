"""The warnings of the range check."""

from lar import Finding, Run, text
from lar_plugins.checks.range.summary import RangeTotals, describe_limit

STORED_SHOWN = 3


def warn_of_stored(run: Run, totals: RangeTotals) -> None:
    found = (t for t in totals.stored if totals.is_stored_offender(t) and t not in totals.ignored)
    # The optimised graph may hold several copies of one.
    offenders = list({(tensor.label, *tensor.place()): tensor for tensor in found}.values())
    for number, tensor in enumerate(offenders):
        extent = totals.stored[tensor]
        values = text.number(extent.low) if extent.low == extent.high else extent
        message = f"the {tensor.kind} {tensor.label} is not {describe_limit(totals.limit)}: {values}"
        data = {"kind": tensor.kind, **extent.as_json()}
        run.add_finding(
            Finding("range", "warning", message, tensor.name, data=data), show=number < STORED_SHOWN
        )
    if (more := len(offenders) - STORED_SHOWN) > 0:
        which = text.count(more, "more weight or constant is", "more weights or constants are")
        run.console.log(f"warning: {which} out of range; --report lists all")
