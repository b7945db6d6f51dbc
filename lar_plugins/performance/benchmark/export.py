"""The benchmark as CSV."""

import csv
import io
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lar import text
from lar.files import open_whole

COLUMNS = (
    *("type", "name", "source_nodes", "module", "provider", "calls"),
    *("start_us", "first_us", "average_us", "percent", "cumulative_percent", "macs", "gmacs_per_second"),
    *("output_shape", "output_bytes", "filter_shape", "stride", "pad", "benchmark"),
    *("typical_us", "typical_percent"),
)


def write_csv(path: Path, section: Mapping[str, Any]) -> None:
    """Write every kernel, in run order, with its figures for one run."""
    content, operators = io.StringIO(), section["operators"]
    phases, totals = section.get("phases", {}), Counter[str]()
    writer, columns = csv.writer(content), [*COLUMNS, "phase", "layer"] if phases else COLUMNS
    writer.writerow(columns)
    for entry in operators:
        totals[phase := entry.get("phase", "")] += entry["percent"]
        geometry = entry["convolution"] or {}
        row = entry | {
            "type": entry["op_type"],
            "name": entry["main_node"] or entry["name"],
            "source_nodes": "; ".join(entry["source_nodes"]),
            "calls": entry["calls"] / phases.get(phase, section)["profiled_runs"],
            "average_us": entry["run_us"],
            "cumulative_percent": totals[phase],
            "macs": entry["run_macs"],
            "output_shape": " ".join(map(text.shape, entry["output_shapes"])),
            "filter_shape": geometry.get("filter"),
            "stride": geometry.get("strides"),
            "pad": geometry.get("pads"),
            "benchmark": section["name"],
        }
        writer.writerow(_csv_cell(row[column]) for column in columns)
    with open_whole(path) as file:
        file.write(content.getvalue().encode())


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        is_formula = value.lstrip().startswith(("=", "+", "-", "@"))  # A spreadsheet would run it.
        return f"'{text.printable(value)}" if is_formula else text.printable(value)
    if isinstance(value, float):
        return f"{value:.3f}".rstrip("0").removesuffix(".")
    return text.shape(value) if isinstance(value, list | tuple) else value
