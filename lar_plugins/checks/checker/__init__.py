"""onnx's checker, as a part of --check_all."""

from collections.abc import Iterator

from lar import Check


def lar_checks() -> Iterator[Check]:
    from lar_plugins.checks.checker.check import OnnxChecker

    yield OnnxChecker()
