"""Findings, and the part of the report that every run has."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from lar.engine import ENGINE_VERSION, Engine
from lar.version import VERSION

SCHEMA = 1


@dataclass(frozen=True)
class Finding:
    """What a check saw. An error fails the run, which stops after the current iteration."""

    check: str
    severity: Literal["error", "warning"]
    message: str
    tensor: str | None = None
    node: str | None = None
    op_type: str | None = None
    iteration: int | None = None
    details: Sequence[str] = ()
    """Lines to show below the message: where it happened, and what to try."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """More keys for the report."""

    def lines(self) -> list[str]:
        lead = f"{self.check} check failed" if self.severity == "error" else "warning"
        return [f"{lead}: {self.message}", *(f"  {line}" for line in self.details)]

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "data"} | dict(self.data)


def describe_environment(engine: Engine) -> dict[str, Any]:
    return {
        "lar": VERSION,
        "onnxruntime": ENGINE_VERSION,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()}",
        "machine": platform.machine(),
        "providers": [provider for provider, _ in engine.providers],
        "threads": engine.threads,
    }
