"""The python flavour: any Python model as the reference, named as `python:FILE.py:FUNCTION`."""

from pathlib import Path

from lar import Model, UsageError, text

PREFIX = "python:"


def lar_locate_model(path: Path | None) -> None:
    if str(path).startswith(PREFIX):
        raise UsageError(
            f"{path} can only be a reference", f"Write: lar MODEL.onnx {text.flag('compare', path)}"
        )


def lar_open_model(path: Path) -> Model | None:
    if not str(path).startswith(PREFIX):
        return None
    from lar_plugins.execution.python.model import PythonModel

    return PythonModel.of_spec(str(path))
