"""The torch flavour: an eager PyTorch module as the reference, named as `torch:FILE.py:FUNCTION`."""

from pathlib import Path

from lar import Model, UsageError, text

PREFIX = "torch:"


def lar_locate_model(path: Path | None) -> None:
    if str(path).startswith(PREFIX):
        raise UsageError(
            f"{path} can only be a reference", f"Write: lar MODEL.onnx {text.flag('compare', path)}"
        )


def lar_open_model(path: Path) -> Model | None:
    if not str(path).startswith(PREFIX):
        return None
    from lar_plugins.execution.pytorch.model import TorchModel

    return TorchModel.of_spec(str(path))
