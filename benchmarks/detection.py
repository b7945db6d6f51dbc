"""Detectors that onnxruntime's defaults have quantised, as lar and the oracle count their objects.

`python benchmarks/detection.py FOLDER [YOLOV8.onnx]`. The YOLOv8 must be a trained one that finds people or
faces, and its pictures need one of the packages that pictures.py names.
"""

import contextlib
import io
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import objects
import onnxruntime
import pictures
import zoo
from onnxruntime.quantization import CalibrationDataReader, quantize_static

import lar

from measure import row


class Reader(CalibrationDataReader):
    def __init__(self, name: str, items: np.ndarray) -> None:
        self._inputs = ({name: item[None]} for item in items)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def judge(model: str, path: Path, count: int, scratch: Path) -> tuple[lar.Report, objects.Counts]:
    """Quantise a detector. Return lar's report under --min_snr 20, and the oracle's counts."""
    name, quantised = onnxruntime.InferenceSession(path).get_inputs()[0].name, scratch / "quantised.onnx"
    quantize_static(path, quantised, Reader(name, pictures.inputs_for(model, range(4))))
    np.save(feed := scratch / "items.npy", unseen := pictures.inputs_for(model, range(1000, 1000 + count)))
    with contextlib.redirect_stdout(io.StringIO()):
        report = lar.run(path, compare=quantised, feed=feed, min_snr=20)
    return report, objects.compare(model, path, quantised, unseen)


def main(folder: Path, yolov8: Path | None = None) -> None:
    logging.disable(logging.WARNING)
    for model, path in {"yolox": zoo.provide(folder, "yolox"), "yolov8": yolov8}.items():
        if path:
            with tempfile.TemporaryDirectory() as scratch:
                report, counts = judge(model, path, 16, Path(scratch))
            task, verdict = report["compare"]["task"], "fails" if report["exit_code"] else "passes"
            snr, ratio = report["compare"]["outputs"][0]["snr_db"], task["agreement"] / counts.f1
            ours = f"{verdict}, at {snr:.1f} dB as a whole: {task['summary']}"
            is_met = abs(task["agreement"] - counts.f1) < 0.05 and (counts.f1 > 0.8 or verdict == "fails")
            row(f"F1 of {model} in int8", ours, str(counts), ratio, "within 0.05", is_met)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
