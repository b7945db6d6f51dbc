"""--compare torch:FILE.py:FUNCTION, beside torch.onnx.verification and beside running both models."""

import statistics
from pathlib import Path

import numpy as np

import exports
from measure import row, run_process

ROUNDS = 3
SIDES = ("lar", "verification", "both")
RNG = np.random.default_rng(0)
INPUTS = {
    "resnet18": {"x": RNG.normal(size=(2, 3, 224, 224)).astype(np.float32)},
    "sst2": {"input_ids": RNG.integers(1000, 2000, (2, 64)), "attention_mask": np.ones((2, 64), np.int64)},
}


def export_check(folder: Path) -> None:
    """The peer cannot take a file, so its process has to export the model first."""
    script = Path(__file__).with_name("export_check_sides.py")
    for name, arrays in INPUTS.items():
        model, inputs = exports.provide(folder, name) / "model.onnx", folder / f"{name}_check.npz"
        np.savez(inputs, **arrays)
        samples: dict[str, list[tuple[float, ...]]] = {side: [] for side in SIDES}
        for side in SIDES * ROUNDS:
            cost = run_process([*exports.python_with_torch(folder), script, side, name, model, inputs])
            samples[side].append(
                (cost.seconds, float(inputs.with_suffix(f".{side}").read_text()), cost.megabytes)
            )
        ours, peer, both = ([*map(statistics.median, zip(*samples[side], strict=True))] for side in SIDES)
        for at, work in enumerate(("whole processes", "the check alone")):
            gain = peer[at] / ours[at]
            shown = f"{ours[at]:.1f} s", f"{peer[at]:.1f} s; both models {both[at]:.1f} s"
            row(f"{name}: against PyTorch, {work}, times faster", *shown, gain, "≥ 5", gain >= 5)
        ratio = ours[2] / both[2]
        shown = f"{ours[2]:,.0f} MB", f"both models {both[2]:,.0f} MB; verification {peer[2]:,.0f} MB"
        row(f"{name}: against PyTorch, peak memory", *shown, ratio, "≤ 2", ratio <= 2)
