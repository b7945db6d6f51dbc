"""Saying where an output differs, when nothing shows which node is at fault."""

from lar.context.run import Run
from lar.tensors import Discrepancy


def output_rows(
    run: Run, name: str, discrepancy: Discrepancy, iteration: int, when: str
) -> list[tuple[str, str]]:
    """Return the first rows of a finding's table: the output, and the row of its worst element."""
    rows = [("output", f"{name}, {when}")]
    if discrepancy.worst and discrepancy.worst.place and not discrepancy.mismatch:
        row = discrepancy.worst.place[0]
        items = run.inputs.reader.locate(iteration)[0] if run.inputs.reader else range(0)
        is_item = isinstance(row, int) and len(items) > max(row, 1)
        rows.append(("worst", f"row {row}, which is item {items[int(row)]}" if is_item else f"row {row}"))
    return rows
