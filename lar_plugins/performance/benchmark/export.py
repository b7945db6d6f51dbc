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
    writer = csv.writer(content)
    phases = section.get("phases", {})
    writer.writerow([*COLUMNS, "phase", "layer"] if phases else COLUMNS)
    totals = Counter[str]()
    for entry in operators:
        totals[phase := entry.get("phase", "")] += entry["percent"]
        geometry = entry["convolution"] or {}
        row = (
            *(entry["op_type"], entry["main_node"] or entry["name"], "; ".join(entry["source_nodes"])),
            *(
                entry["module"],
                entry["provider"],
                entry["calls"] / phases.get(phase, section)["profiled_runs"],
            ),
            *(entry["start_us"], entry["first_us"], entry["run_us"], entry["percent"], totals[phase]),
            *(entry["run_macs"], entry["gmacs_per_second"]),
            *(" ".join(map(text.shape, entry["output_shapes"])), entry["output_bytes"]),
            *(geometry.get("filter"), geometry.get("strides"), geometry.get("pads"), section["name"]),
            *(entry["typical_us"], entry["typical_percent"]),
            *((phase, entry["layer"]) if phases else ()),
        )
        writer.writerow(map(_csv_cell, row))
    with open_whole(path) as file:
        file.write(content.getvalue().encode())


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str):
        is_formula = value.lstrip().startswith(("=", "+", "-", "@"))  # A spreadsheet would run it.
        return f"'{text.printable(value)}" if is_formula else text.printable(value)
    if isinstance(value, float):
        return f"{value:.3f}".rstrip("0").removesuffix(".")
    return text.shape(value) if isinstance(value, list | tuple) else value
