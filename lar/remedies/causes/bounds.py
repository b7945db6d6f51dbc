"""What bounds the time: each kind of work, against the most that this machine can do."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any

from lar.engine import Engine
from lar.remedies.causes.blocks import OTHER
from lar.remedies.causes.peaks import Peaks, measure_peaks
from lar.remedies.causes.timed_model import time_of
from lar.timing.layers import Entry

NEAR_PEAK, FAR_FROM_PEAK = 0.5, 0.15
TINY_US = 5
"""Most of a shorter call is the engine's own work around the kernel."""
TINY = "calls of tiny kernels and subgraphs"
KINDS = {
    "convolutions": ("Conv",),
    "attention": ("Attention",),
    "recurrent layers": ("GRU", "LSTM", "RNN"),
    "matrix products": ("Einsum", "Gemm", "MatMul"),
    "copies and changes of layout": (
        *("Concat", "Expand", "Gather", "Memcpy", "Pad", "Reorder", "Reshape", "Scatter", "Slice", "Split"),
        *("Tile", "Transpose"),
    ),
}
"""Each kind of work, with the words by which its operators are known."""


def bounds_of(operators: Sequence[Entry], engine: Engine) -> dict[str, Any] | None:
    """Return the report's entry on what bounds these kernels. A device's peaks are not measured."""
    if not (whole_us := time_of(operators)):
        return None
    peaks = measure_peaks(engine.threads) if engine.device.is_cpu else None
    groups = defaultdict(list)
    for entry in operators:
        groups[_kind(entry)].append(entry)
    kinds = [_account(kind, entries, whole_us, peaks) for kind, entries in groups.items() if time_of(entries)]
    return {
        "peak_gmacs_per_second": peaks and peaks.macs_per_second / 1e9,
        "peak_gbytes_per_second": peaks and peaks.bytes_per_second / 1e9,
        "kinds": sorted(kinds, key=lambda kind: -kind["percent"]),
    }


def is_far_from_peak(entry: Entry, peaks: Peaks) -> bool:
    """Return whether a kernel does little arithmetic for its time, even if the machine was busy."""
    return bool((entry["run_macs"] or 0) * 1e6 < FAR_FROM_PEAK * peaks.macs_per_second * entry["typical_us"])


def _kind(entry: Entry) -> str:
    if entry["mean_us"] < TINY_US or entry["op_type"] in ("If", "Loop", "Scan"):
        return TINY
    return next((kind for kind, words in KINDS.items() if any(w in entry["op_type"] for w in words)), OTHER)


def _account(kind: str, entries: Sequence[Entry], whole_us: float, peaks: Peaks | None) -> dict[str, Any]:
    seconds = time_of(entries) / 1e6
    by_type = defaultdict[str, float](float)
    for entry in entries:
        by_type[entry["op_type"]] += entry["typical_us"]
    shares = {}
    if peaks and kind != TINY:
        shares["memory"] = sum(map(_bytes_moved, entries)) / seconds / peaks.bytes_per_second
        if macs := sum(entry["run_macs"] or 0 for entry in entries):
            shares["arithmetic"] = macs / seconds / peaks.macs_per_second
    # Bytes may come from a cache, so a high rate of arithmetic is the surer sign.
    bound = next((name for name in ("arithmetic", "memory") if shares.get(name, 0) >= NEAR_PEAK), None)
    return {
        "kind": kind,
        "percent": 100 * time_of(entries) / whole_us,
        "op_types": sorted(by_type, key=lambda op_type: -by_type[op_type]),
        "bound_by": "calls" if kind == TINY else bound,
        **{f"{name}_percent": shares.get(name) and 100 * shares[name] for name in ("arithmetic", "memory")},
    }


def _bytes_moved(entry: Entry) -> float:
    """Return about how many bytes a kernel reads and writes in one run. A profile has no types of inputs."""
    op_type, written = entry["op_type"], entry["output_bytes"]
    if not (outputs := entry["output_shapes"]) or not (elements := sum(map(prod, outputs))):
        return 0
    calls = entry["run_us"] / entry["mean_us"]
    read = [prod(shape) * written / elements for shape in entry["input_shapes"]]
    if "Gather" in op_type or op_type == "Slice":
        read = [written]
    elif entry["macs"] and ("MatMul" in op_type or "Gemm" in op_type) and outputs[0]:
        # The profile leaves out a weight that is packed. Each row of the result takes all of it.
        weights = entry["macs"] * outputs[0][-1] / elements
        width = 0.5 if "NBits" in op_type else 1 if "Integer" in op_type or "Q" in op_type else 4
        is_packed = len(read) == 1 or width < 4 or max(read[1:]) < weights
        read = [read[0], weights * width] if is_packed and read else read
    return float(calls * (written + sum(read)))
