"""--speed_up's targets, beside the graph optimisers: `python benchmarks/speed_up.py FOLDER [NAME ...]`.

FOLDER keeps the models. A NAME is a model or a group of them. The saved file is timed in plain onnxruntime
with its default threads, in turn with the original and with each peer's result, not by lar's own report.
"""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import zoo

import ailing
import exports
import models
from measure import SCRIPTS, row, run_process, seconds_of

Inputs = dict[str, np.ndarray]

GROUPS = {"ailing": (*ailing.PAIRS,), "zoo": zoo.NAMES, "real": (*models.NAMES, "resnet18", "sst2")}
TIMES_AS_FAST = {"layout": 1.7, "ocr_turn": 1.35, "ocr_read": 1.25, "ocr_detect": 1.12}
SECONDS_OF_TIMING, MIN_ROUNDS = 8, 9

# Each writes the model `source` to `target`. A process of its own keeps a peer's crash from ending the run.
# The transformer optimiser needs PyTorch for a level above 0, which only saves what the engine does at load.
PEERS = {
    "onnxslim": "import onnxslim; onnxslim.slim(source, target)",
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(onnx.load(source))[0], target)",
    "the transformer optimiser": "from onnxruntime.transformers import optimizer; "
    "optimizer.optimize_model(source, opt_level=0).save_model_to_file(target)",
}


def provide(folder: Path, name: str) -> tuple[Path, Inputs]:
    if name in zoo.NAMES:
        return zoo.provide(folder, name), zoo.input_set(name)
    if name in models.NAMES:
        inputs = models.input_set(name)
        if name == "piper":
            inputs["scales"][0] = 0  # With its noise, no two files give the same sound.
        return models.provide(folder, name), inputs
    path = exports.provide(folder, name) / "model.onnx"
    if name == "resnet18":
        return path, {"x": ailing.noise(1, 3, 224, 224)}
    tokens = models.input_set("minilm")
    return path, {key: tokens[key][:2] for key in ("input_ids", "attention_mask")}


def session_of(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # The threads of one session would otherwise still spin while the next is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def allowed_error(original: Path, inputs: Inputs) -> float:
    """Return the error that counts as rounding. Kokoro's sound changes by 16% with its inputs' last bit."""
    nudged = {
        name: np.nextafter(value, 2 * value) if value.dtype.kind == "f" else value
        for name, value in inputs.items()
    }
    session = session_of(original)
    error = error_of(session.run(None, nudged), session.run(None, inputs))
    return max(1e-3, 3 * error if np.isfinite(error) else 0)


def fault_of(path: Path, inputs: Inputs, expected: list[np.ndarray], allowed: float) -> str | None:
    """Return why a file cannot stand in for the original, if it cannot."""
    try:
        outputs = session_of(path).run(None, inputs)
    except Exception:  # onnxruntime's errors share no base class.
        return "does not run"
    return "changes shapes or numbers" if error_of(outputs, expected) > allowed else None


def error_of(outputs: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """Return the largest norm of an output's error, over the norm of that output."""
    if [np.shape(each) for each in outputs] != [np.shape(each) for each in expected]:
        return np.inf
    pairs = zip(outputs, expected, strict=True)
    errors = [np.linalg.norm(np.float64(got) - want) / (np.linalg.norm(want) or 1) for got, want in pairs]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def results_of_peers(original: Path, inputs: Inputs, allowed: float, scratch: Path) -> dict[str, Path]:
    expected, usable = session_of(original).run(None, inputs), {}
    for index, (peer, code) in enumerate(PEERS.items()):
        target = scratch / f"peer_{index}.onnx"
        command = [
            sys.executable,
            "-c",
            f"import sys; _, source, target = sys.argv; {code}",
            original,
            target,
        ]
        done = subprocess.run(command, capture_output=True, cwd=scratch)
        if fault := "fails" if done.returncode else fault_of(target, inputs, expected, allowed):
            print(f"{peer} is left out: on {original}, it {fault}.", file=sys.stderr)
        else:
            usable[peer] = target
    return usable


def timed_in_turn(paths: Mapping[str, Path], inputs: Inputs) -> dict[str, np.ndarray]:
    """Return the seconds of a run in each round. Each round starts with another model."""
    runs = {name: partial(session_of(path).run, None, inputs) for name, path in paths.items()}
    slowest = max(min(seconds_of(run), seconds_of(run)) for run in runs.values())
    repeats = max(1, min(200, int(0.02 / slowest)))
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    order, end = list(runs), time.perf_counter() + SECONDS_OF_TIMING
    while time.perf_counter() < end or len(seconds[order[0]]) < MIN_ROUNDS:
        for name in order:
            seconds[name].append(statistics.median(seconds_of(runs[name]) for _ in range(repeats)))
        order.append(order.pop(0))
    return {name: np.array(values) for name, values in seconds.items()}


def measure(folder: Path, name: str, scratch: Path) -> float:
    """Print a model's rows, and return how many times as fast it has become."""
    if name in ailing.PAIRS:
        original, twin, inputs = ailing.provide(scratch, name)
        others = {"twin": twin}
    else:
        (original, inputs), others = provide(folder, name), {}
    fast, fed = scratch / "fast.onnx", scratch / "inputs.npz"
    np.savez(fed, **inputs)
    job = run_process([SCRIPTS / "lar", original, "--input", fed, "--speed_up", fast])
    allowed = allowed_error(original, inputs)
    peers = results_of_peers(original, inputs, allowed, scratch)
    seconds = timed_in_turn({"lar": fast, "original": original, **others, **peers}, inputs)

    def gain_over(other: str) -> float:
        return float(np.median(seconds[other] / seconds["lar"]))

    def times(other: str) -> tuple[str, str]:
        ours, theirs = (f"{np.median(seconds[each]) * 1e3:.3g} ms" for each in ("lar", other))
        return ours, f"{other} {theirs}"

    gain, wanted = gain_over("original"), TIMES_AS_FAST.get(name, 1 / 1.03)
    row(f"{name}: times as fast", *times("original"), gain, f"≥ {wanted:.2f}", gain >= wanted)
    if others:
        ratio = 1 / gain_over("twin")
        row(f"{name}: time over its twin's", *times("twin"), ratio, "≤ 1.15", ratio <= 1.15)
    if peers:
        ratio = 1 / gain_over(best := min(peers, key=gain_over))
        row(f"{name}: time over the best peer's", *times(best), ratio, "≤ 1.03", ratio <= 1.03)
    error = error_of(*(session_of(path).run(None, inputs) for path in (fast, original)))
    row(
        f"{name}: relative error",
        f"{error:.1e}",
        f"allowed {allowed:.1e}",
        error / allowed,
        "≤ 1",
        error <= allowed,
    )
    limit, shown = 60 if name in zoo.NAMES else None, f"{job.seconds:.1f} s, {job.megabytes:.0f} MB"
    target = f"< {limit}" if limit else "none"
    row(f"{name}: seconds of the job", shown, "", job.seconds, target, not limit or job.seconds < limit)
    return gain


def main(folder: Path, names: list[str]) -> None:
    print("| Work | lar | Peer | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    gains = {}
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                gains[name] = measure(folder, name, Path(scratch))
            except RuntimeError as error:
                print(error, file=sys.stderr)
                row(f"{name}: the job", "failed", "", 0, "exit code 0", False)
    if set(zoo.NAMES) <= set(gains):
        mean = statistics.geometric_mean(gains[name] for name in zoo.NAMES)
        row("the zoo: geometric mean of times as fast", "", "", mean, "≥ 1.2", mean >= 1.2)


if __name__ == "__main__":
    known = [name for group in GROUPS.values() for name in group]
    chosen = [name for word in sys.argv[2:] or GROUPS for name in GROUPS.get(word, [word])]
    if len(sys.argv) < 2 or not set(chosen) <= set(known):
        sys.exit(f"{__doc__}\nGroups: {', '.join(GROUPS)}\nModels: {', '.join(known)}")
    main(Path(sys.argv[1]).resolve(), list(dict.fromkeys(chosen)))
