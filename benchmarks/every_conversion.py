"""--convert on shipped models and on ONNX's tests: `python benchmarks/every_conversion.py FOLDER [PART ...]`.

`detectors` judges int8_static by an oracle, on pictures that lar has not seen. In `shipped` and `operators`,
each kind of conversion must end with a verified file or a clear reason.
"""

import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import objects
import onnx
import onnxruntime
import pictures
import zoo

import lar
from lar_plugins.transform.convert.option import Convert

from measure import row

KINDS = ("float16", "int8", "int8_static", "int4")
VERIFIED, REASON = "a verified file", "a clear reason"
DETECTORS = {"yolox": (18, 32), "layout": (9, 16), "yolov8": (32, 64)}
"""How many pictures lar is given, and on how many others its file is judged."""

Inputs = dict[str, np.ndarray]


def ending(
    model: Path, kind: str, folder: Path, inputs: Inputs | None = None, **flags: Any
) -> tuple[str, Any]:
    """Return VERIFIED, REASON or else what has gone wrong, and the report's section if there is one."""
    target = Path(folder, "converted.onnx")
    target.unlink(missing_ok=True)
    flags |= {"input": inputs, "iter": 1} if inputs else {}
    try:
        report = lar.run(model, convert=kind, convert_output=target, quiet=True, warmup_iter=0, **flags)
    except lar.LarError as error:
        is_clear = "--convert" in str(error) and not isinstance(error, lar.EngineError)
        return REASON if is_clear and not target.exists() else f"{type(error).__name__}: {error}", None
    section = report.get("convert")
    if not (section and section["passed"]):
        is_explained = any(f["check"] == "convert" and f["severity"] == "error" for f in report["findings"])
        return REASON if is_explained and not target.exists() else "no file and no reason", section
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(target, options)
        if inputs:
            session.run(None, inputs)
    except Exception as error:
        return f"plain onnxruntime refuses the file: {error}", section
    return VERIFIED, section


def with_weights(case: Any, inputs: Inputs | None, folder: Path) -> tuple[Path, Inputs] | None:
    """Save an operator test whose float inputs but the first are weights. Return the path and the inputs."""
    if not inputs or not all(isinstance(value, np.ndarray) for value in inputs.values()):
        return None
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for name in [name for name in list(inputs)[1:] if inputs[name].dtype == np.float32]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))
        model.graph.input.remove(next(info for info in model.graph.input if info.name == name))
    onnx.save(model, path := Path(folder, "case.onnx"))
    return path, inputs


def operators(folder: Path) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from operator_cases import all_cases, runnable

    endings = {kind: Counter[str]() for kind in KINDS}
    with mock.patch.object(Convert, "_time", return_value=None):  # The race would take most of the time.
        for case in all_cases():
            if found := with_weights(case, runnable(case), folder):
                has_matrix = any(len(stored.dims) > 1 for stored in onnx.load(found[0]).graph.initializer)
                for kind in KINDS if has_matrix else KINDS[:1]:
                    outcome, _ = ending(found[0], kind, folder, found[1], multithread=1)
                    endings[kind][
                        outcome if outcome in (VERIFIED, REASON) else f"{case.name}: {outcome}"
                    ] += 1
    for kind, counts in endings.items():
        share = (counts[VERIFIED] + counts[REASON]) / counts.total()
        words = ", ".join(f"{count} with {outcome}" for outcome, count in counts.most_common(5))
        row(f"ONNX's operator tests in {kind}", words, "", share, "1", share == 1)


def shipped(folder: Path) -> None:
    """Each has one input set. float16 must also halve the size, or say why it does not."""
    for name in zoo.NAMES:
        for kind in KINDS:
            outcome, section = ending(
                zoo.provide(folder, name), kind, folder, zoo.input_set(name), max_time=30
            )
            share, why = 1.0, ""
            if outcome == VERIFIED:
                share, why = section["bytes"] / section["original_bytes"], section["why_large"] or ""
            is_met = outcome in (VERIFIED, REASON)
            if kind == "float16":
                is_met = outcome == VERIFIED and (share <= 0.55 or bool(why))
            target = "≤ 0.55, or the reason" if kind == "float16" else "a file or a reason"
            row(f"{name} in {kind}: size", f"{outcome}; {why}".strip("; "), "", share, target, is_met)


def detectors(folder: Path) -> None:
    for name, (seen, unseen) in DETECTORS.items():
        model = _yolov8(folder) if name == "yolov8" else zoo.provide(folder, name)
        feed, target = folder / "pictures.npy", folder / "converted.onnx"
        np.save(feed, pictures.inputs_for(name, range(seen)))
        section = lar.run(model, feed=feed, convert="int8_static", convert_output=target, quiet=True)[
            "convert"
        ]
        counts = objects.compare(name, model, target, pictures.inputs_for(name, range(1000, 1000 + unseen)))
        share, ratio = section["bytes"] / section["original_bytes"], section["speed"]["ratio"]
        row(f"{name} in int8_static: F1", str(counts), "", counts.f1, "≥ 0.95", counts.f1 >= 0.95)
        row(f"{name} in int8_static: size", f"{ratio:.2f} of the time", "", share, "< 0.4", share < 0.4)


def _yolov8(folder: Path) -> Path:
    """Return NudeNet's detector, a trained YOLOv8n that finds the faces in the pictures."""
    if not (path := folder / "yolov8.onnx").exists():
        with tempfile.TemporaryDirectory() as scratch:
            download = ["download", "--quiet", "--no-deps", "--dest", scratch, "nudenet==3.4.2"]
            subprocess.run([sys.executable, "-m", "pip", *download], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                path.write_bytes(wheel.read("nudenet/320n.onnx"))
    return path


if __name__ == "__main__":
    parts = {part.__name__: part for part in (detectors, shipped, operators)}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= parts.keys():
        sys.exit(__doc__)
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    print("| Work | lar | Peer | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    for chosen in sys.argv[2:] or parts:
        parts[chosen](Path(sys.argv[1]))
