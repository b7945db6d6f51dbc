"""Putting the plugins' results into the report, and reading a stored one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import orjson

from lar.errors import ExitCode, Fault, UsageError
from lar.files.write import strict_json
from lar.runner.upgrade import upgrade

SCHEMA = 1
MAX_BYTES = 10**9


def unfinished_report(model: Path | None, reason: str) -> dict[str, Any]:
    """Return the report that stands in for that of a run which has not reached its verdict."""
    return {
        "schema": SCHEMA,
        "exit_code": int(ExitCode.FAULT),
        "error": reason,
        "command": [],
        "model": {"path": model or "", "flavour": "", "inputs": [], "outputs": []},
        "environment": {"device": "", "threads": 0},
        "findings": [],
        "notes": [],
        "results": [],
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
    """Return a stored report, of this version or an earlier one. Any other file is a LarError."""
    path = Path(file)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_BYTES // 10**9} GB for a report")
        report: dict[str, Any] = orjson.loads(path.read_text("utf-8-sig"))
        if report["schema"] > SCHEMA:
            raise UsageError(f"{path} is a report of version {report['schema']}, which needs a newer lar")
        if not {"exit_code", "model", "environment"} <= report.keys():
            raise ValueError
        if "results" not in report:
            upgrade(report)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from error
    except orjson.JSONDecodeError as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is not a report of lar's", "--report FILE writes one.") from error
    return report
