"""`lar FOLDER`, for a model beside its test_data_set_N folders."""

from pathlib import Path

from lar import Flags, hookimpl
from lar.tensors import data_sets, slots


@hookimpl
def lar_locate_model(path: Path | None, flags: Flags) -> Path | None:
    if path is None:
        return None
    try:
        sets = data_sets(path)
        has_outputs = any(slots(folder, "output", "tensor") for folder in sets)
    except OSError:  # Not a folder, or one that cannot be read: loading it will say which.
        return None
    models = sorted(path.glob("model.onnx")) or [*path.glob("*.onnx"), *path.glob("*.ort")]
    if not sets or len(models) != 1:
        return None
    # Other inputs have other outputs.
    if not (flags.given("input") or flags.as_given("feed")):
        flags.assign("input", {None: path})
        if has_outputs and not flags.given("expect"):
            flags.assign("expect", {None: path})
    return models[0]
