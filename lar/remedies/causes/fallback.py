"""Nodes that fall back from a device to the CPU, and the copies around them."""

from collections.abc import Iterator

from lar import text
from lar.engine import CPU
from lar.remedies.causes.timed_model import Cause, TimedModel, time_of

MIN_PERCENT, SHAPE_US = 3, 50


def fallback(timed: TimedModel) -> Iterator[Cause]:
    copies = [entry for entry in timed.operators if entry["op_type"].startswith("Memcpy")]
    on_host = [entry for entry in timed.operators if entry["provider"] == CPU.provider]
    # The engine works out shapes on the host on purpose. Those are quick, and need no copy from the device.
    is_fetched = any(entry["op_type"] == "MemcpyToHost" for entry in copies)
    if not (copies and on_host and (is_fetched or any(entry["mean_us"] > SHAPE_US for entry in on_host))):
        return
    if (percent := 100 * time_of([*copies, *on_host]) / time_of(timed.operators)) < MIN_PERCENT:
        return
    on_host.sort(key=lambda entry: -entry["typical_us"])
    types = text.listing(list(dict.fromkeys(entry["op_type"] for entry in on_host)), 3)
    words = (
        f"The CPU runs {text.count(len(on_host), 'node')} ({types}), and the device waits for "
        f"{text.count(len(copies), 'copy', 'copies')} to and from it."
    )
    advice = "--check_dispatch says why they fall back, and --speed_up FILE tries to move them."
    yield Cause("fallback", words, advice, percent, nodes=[n for e in on_host for n in e["source_nodes"]])
