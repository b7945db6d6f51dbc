"""`lar FOLDER`, for a model beside its test_data_set_N folders."""

from pathlib import Path

from lar import Flags, UsageError
from lar.flags import Trait
from lar.tensors import data_sets, slots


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
    if not flags.given_with(Trait.DATA):
        # The folder is short for these flags.
        for flag in ("input", "expect") if has_outputs else ("input",):
            if flags.get(flag) is None:
                raise UsageError(f"{path} stands for --{flag}, whose plugin is switched off")
            if not flags.given(flag):
                flags.assign(flag, {None: path})
    return models[0]
