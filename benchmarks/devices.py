"""Run the device tests, and then time a model, on each accelerator that this environment has.

Usage: python benchmarks/devices.py [--quick]

The model is ResNet-50 with random weights. With --quick, or on a device that the CPU emulates, it is a small
network. The peer is a plain loop over onnxruntime's `run` on the same device.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import lar
from lar.devices import Device, device_fault, inventory
from lar.engine.providers import facts_of
from lar.testing import tiny_model

from models import build_resnet50

SMALL = """g (float[batch,3,32,32] x) => (float[batch,8,1,1] y) {
    a = Conv<pads = [1,1,1,1]>(x, v) b = Relu(a) c = Conv<pads = [1,1,1,1]>(b, w)
    y = GlobalAveragePool(c) }"""
SECONDS = 10


def small_network() -> onnx.ModelProto:
    draw = np.random.default_rng(0).random
    return tiny_model(SMALL, v=draw((8, 3, 3, 3), np.float32), w=draw((8, 8, 3, 3), np.float32))


class PlainLoop(lar.Model):
    """The peer, as a flavour, so that --versus has it take turns with lar run by run."""

    flavour = "plain"

    def read(self) -> lar.Signature:
        return lar.Signature()

    def inference(self) -> lar.Inference:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # As --versus has it for lar.
        session = onnxruntime.InferenceSession(self.path, options, self.engine.device.attach(options, {}))
        return partial(session.run, None)


class PlainFlavour:
    def lar_open_model(self, path: Path) -> lar.Model | None:
        return PlainLoop(Path(str(path).removeprefix("plain:"))) if str(path).startswith("plain:") else None


def time_device(device: Device, folder: Path, is_quick: bool) -> None:
    facts = facts_of(device.provider)
    is_small = is_quick or bool(facts.emulates and device.kind in ("CPU", ""))
    model, free, fixed = (
        small_network() if is_small else build_resnet50(),
        folder / "a.onnx",
        folder / "b.onnx",
    )
    onnx.save(model, free)
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(model, fixed)

    def report(path: Path, **flags: Any) -> dict[str, Any]:
        return lar.run(path, device=device.name, quiet=True, max_time=1 if is_quick else SECONDS, **flags)

    def show(work: str, milliseconds: float, over: float, what: str) -> None:
        print(f"| {work} | {milliseconds:.3f} ms | {milliseconds / over:.2f} of {what} |", flush=True)

    print(f"\n{'A small network' if is_small else 'ResNet-50'} on {device.name} {device.hardware}".rstrip())
    whole = report(fixed, benchmark=True)
    latency = whole["timing"]["median_ms"]
    race = report(fixed, versus=f"plain:{fixed}", plugins=[PlainFlavour()])["versus"]
    show("latency", latency, latency / race["ratio"], "the plain loop's")
    for part, value in whole["benchmark"].get("device_time", {}).items():
        if part.endswith("_ms"):
            show(part.removesuffix("_ms").replace("_", " "), value, latency, "the latency")
    for flag in [*["device_io"] * bool(facts.memory), *["graph_capture"] * bool(facts.capture_option)]:
        try:
            show(
                f"--{flag}",
                report(fixed, iter=100, **{flag: True})["timing"]["median_ms"],
                latency,
                "the latency",
            )
        except lar.LarError as error:
            print(f"| --{flag} | {error.message} | |")
    for point in [] if facts.needs_fixed_shapes else report(free, cycle="batch=1,2,4")["cycle"]["points"][1:]:
        for visit in ("first", "later"):
            show(
                f"{visit} visit of batch {point['size']}",
                point[f"{visit}_visit_ms"],
                point["steady_ms"],
                "a steady run",
            )


def main(is_quick: bool) -> int:
    engine = lar.Engine()
    offered = (device for device in inventory(engine).devices if not (device.is_cpu or device.index))
    if not (devices := [device for device in offered if not device_fault(device, engine)]):
        sys.exit("No accelerator loads here. See lar --list_devices.")
    names = os.environ.get("LAR_DEVICES") or ",".join(device.name for device in devices)
    tests = [sys.executable, "-m", "pytest", "--quiet", "-n", "2", "-m", "", "tests/devices"]
    code = subprocess.call(tests, cwd=Path(__file__).parent.parent, env=os.environ | {"LAR_DEVICES": names})
    with tempfile.TemporaryDirectory() as folder:
        for device in devices:
            time_device(device, Path(folder), is_quick)
    return code


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["--quick"]):
        sys.exit(__doc__)
    sys.exit(main("--quick" in sys.argv))
