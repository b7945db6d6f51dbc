"""Findings, and the part of the report that every run has."""

from __future__ import annotations

import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import orjson

from lar.errors import Fault, UsageError
from lar.files.write import strict_json
from lar.version import VERSION

if TYPE_CHECKING:
    from lar.context import Iteration
    from lar.graph import Graph, Tensor

SCHEMA = 1
MAX_BYTES = 10**9


@dataclass(frozen=True)
class Scene:
    """What it takes to show a finding again on a part of the model."""

    tensor: Tensor
    """Of the graph as written."""
    trips: tuple[int, ...]
    iteration: Iteration
    flags: Mapping[str, Any]
    """Keywords for `lar.run` that turn the check on."""
    passes: int = 1
    """In which run of a fresh session the random operators drew the numbers that led to it."""
    twin: tuple[str, Graph] | None = None
    """A flag that names a second model, and that model's graph. It is cut at the same tensors."""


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
    scene: Scene | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Finding:
        own = {field.name for field in fields(cls)} - {"data", "scene"}
        rest = {key: value for key, value in stored.items() if key not in own}
        return cls(**{key: value for key, value in stored.items() if key in own}, data=rest)

    def lines(self) -> list[str]:
        lead = f"{self.check} check failed" if self.severity == "error" else "warning"
        return [f"{lead}: {self.message}", *(f"  {line}" for line in self.details)]

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("data", "scene")} | {
            **self.data
        }


def add_results(report: dict[str, Any], results: Mapping[str, Any]) -> Fault | None:
    """Add the plugins' as strict JSON data. One that does not fit is left out, and the rest is not lost."""
    fault, reserved = None, {*report, "error"}
    for key, result in strict_json(results).items():
        if key in reserved:
            fault = Fault(f"a plugin wrote the report's {key}, which is lar's own")
        elif reason := _misfit(result):
            fault = Fault(f"a plugin put what JSON cannot hold into the report's {key}", reason)
        else:
            report[key] = result
    if reason := _misfit(report["findings"]):
        report["findings"] = [
            {key: value for key, value in finding.items() if not _misfit(value)}
            for finding in report["findings"]
        ]
        fault = Fault("a plugin put what JSON cannot hold into a finding", reason)
    return fault


def _misfit(value: Any) -> str | None:
    try:
        orjson.dumps(value)
    except TypeError as error:
        return str(error)
    return None


def read_report(file: str | os.PathLike[str]) -> dict[str, Any]:
    """A stored report, of this version or an earlier one. Any other file is a LarError."""
    path = Path(file)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_BYTES // 10**9} GB for a report")
        report: dict[str, Any] = orjson.loads(path.read_text("utf-8-sig"))
        if report["schema"] > SCHEMA:
            raise UsageError(f"{path} is a report of version {report['schema']}, which needs a newer lar")
        if not {"exit_code", "model", "environment"} <= report.keys():
            raise ValueError
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from error
    except orjson.JSONDecodeError as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from error
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is not a report of lar's", "--report FILE writes one.") from error
    return report


def describe_machine() -> dict[str, Any]:
    return {
        "lar": VERSION,
        "numpy": np.__version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()}",
        "machine": platform.machine(),
        "processor": _processor(),
        "logical_cores": os.cpu_count(),
    }


@cache
def _processor() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "")
    return platform.processor()
