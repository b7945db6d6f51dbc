"""For the tests of a plugin. pytest finds the fixture `lar_tester` wherever lar is installed.

Every project's pytest then imports this module, so numpy, onnx and the engine wait until a test needs them.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import lar

if TYPE_CHECKING:
    import onnx

__all__ = ["Result", "Tester", "lar_tester", "tiny_model"]


def tiny_model(
    source: str, /, *, opset: int = 21, ir: int = 10, domains: tuple[str, ...] = (), **weights: Any
) -> onnx.ModelProto:
    """Build a model from ONNX's text syntax, like `g (float[n] x) => (float[n] y) { [name] y = Add(x, w) }`.

    Other keywords are its weights. Python's floats become float32.
    """
    import numpy as np
    import onnx.parser

    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    model: onnx.ModelProto = onnx.parser.parse_model(
        f"<ir_version: {ir}, opset_import: [{imports}]> {source}"
    )
    for name, value in weights.items():
        array = np.asarray(value)
        is_untyped = array.dtype == np.float64 and not hasattr(value, "dtype")
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(array.astype(np.float32) if is_untyped else array, name)
        )
    return model


@dataclass
class Result:
    """The exit code and the output of one command."""

    code: int
    out: str
    err: str

    def refused(self, *words: str) -> None:
        """Assert that it exited with 2, and with one plain message that has all the words."""
        assert self.code == 2, self
        assert self.err.count("lar: ") == 1, self.err
        assert "Traceback" not in self.err and "\x1b" not in self.err, self.err
        for word in words:
            assert word in self.err, self.err


class _EachInputOnce:
    """Repeats only make a test slow, but a check must not pass on the first of several inputs alone."""

    def lar_after_outspec(self, run: lar.Run) -> None:
        if not run.feed and run.pace.iterations is None:
            run.pace.iterations = len(run.inputs.sets)


class Tester:
    """Runs lar in this process. A model is a path, a source for `tiny_model`, or a proto."""

    __test__ = False

    def __init__(self, capture: pytest.CaptureFixture[str]) -> None:
        self._capture = capture

    @staticmethod
    def save(model: str | onnx.ModelProto, path: str = "model.onnx", /, **options: Any) -> str:
        """Write a model, and return its path. `options` are for `tiny_model`."""
        import onnx

        Path(path).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(tiny_model(model, **options) if isinstance(model, str) else model, path)
        return path

    @staticmethod
    def run(model: str | os.PathLike[str] | onnx.ModelProto, /, **flags: Any) -> lar.Report:
        """Call `lar.run` quietly, and return the report.

        Without `iter`, each input set and each item of a feed is run once. `iter=None` gives lar's default.
        """
        import onnx

        if isinstance(model, onnx.ModelProto) or (isinstance(model, str) and "=>" in model):
            model = Tester.save(model)
        if "iter" not in flags:
            given = flags.get("plugins", ())
            flags["plugins"] = [*([given] if isinstance(given, str) else given), _EachInputOnce()]
        return lar.run(model, **{"quiet": True, **flags})

    def command(self, *arguments: object) -> Result:
        """Run lar with these arguments, as on the command line."""
        from lar.cli import main

        self._capture.readouterr()
        return Result(int(main(list(map(str, arguments)))), *self._capture.readouterr())


@pytest.fixture
def lar_tester(tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capfd: pytest.CaptureFixture[str]) -> Tester:
    """Return a `Tester`, and move into an empty working folder."""
    monkeypatch.chdir(tmp_path)
    return Tester(capfd)
