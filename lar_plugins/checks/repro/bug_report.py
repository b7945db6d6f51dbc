"""What makes a case of two engines ready for onnxruntime's tracker, whose readers do not have lar."""

import pprint
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lar import Engine, EngineError, Finding, Run
from lar.files import OutputFolder
from lar.references.named import NamedReference
from lar.references.other_engine import plain_setup, run_file
from lar.tensors import Value
from lar_plugins.checks.repro.case import MODEL

REPORT, SCRIPT, VALUES = "bug_report.md", "reproduce.py", "reproduce.npz"

_SCRIPT = '''"""Runs model.onnx with onnxruntime alone, and exits with 1 unless it gives the stored output."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort

CASE = {case}

folder = Path(__file__).parent
values = np.load(folder / "reproduce.npz")
options = ort.SessionOptions()
for name, value in CASE["attributes"].items():
    setattr(options, name, getattr(getattr(options, name), "__members__", {{}}).get(value, value))
for key, value in CASE["config"].items():
    options.add_session_config_entry(key, value)
for library in CASE["libraries"]:
    options.register_custom_ops_library(library)

print("onnxruntime", ort.__version__, "against the outputs of", CASE["outputs_of"], flush=True)
providers = [(name, given) for name, given in CASE["providers"] if name in ort.get_available_providers()]
session = ort.InferenceSession(str(folder / "model.onnx"), options, providers=providers)
inputs = {{name: values[f"input_{{number}}"] for number, name in enumerate(CASE["inputs"])}}
(actual,), expected = session.run(None, inputs), values["output"]
if actual.shape != expected.shape:
    sys.exit(f"The output has the shape {{actual.shape}}, and not {{expected.shape}}.")
differs = (actual != expected) & ((actual == actual) | (expected == expected))
if not differs.any():
    print("The output is the same, bit for bit.")
    sys.exit(0)
if expected.dtype.kind in "iuf":
    print("The greatest difference is", np.abs(actual[differs].astype(float) - expected[differs]).max())
sys.exit(f"{{differs.sum()}} of {{differs.size}} elements differ.")
'''


def write(
    run: Run, folder: OutputFolder, reference: NamedReference, inputs: Mapping[str, Value], finding: Finding
) -> dict[str, Any]:
    """Add a report's text, and a script if the values fit into an .npz file. Return the report's keys."""
    assert reference.other_engine
    machine, other = run.environment(), reference.other_engine
    ours, theirs = f"onnxruntime {machine['onnxruntime']}", other.name
    # The script has the settings of the side on which it is to fail.
    file, failing, source = folder.draft / MODEL, run.engine, theirs
    try:
        (output,) = run_file(reference.model.engine, file, inputs)
    except EngineError:
        failing, source = reference.model.engine, ours
        (output,) = run_file(run.engine, file, inputs)
    arrays = {f"input_{number}": _storable(value) for number, value in enumerate(inputs.values())}
    arrays["output"] = _storable(output)
    has_script = all(array is not None for array in arrays.values())
    if has_script:
        case = {"outputs_of": source, "inputs": list(inputs), **plain_setup(failing)}
        with folder.adding(SCRIPT) as path:
            path.write_text(_SCRIPT.format(case=pprint.pformat(case, width=100, sort_dicts=False)), "utf-8")
        with folder.adding(VALUES) as path:
            np.savez(path, **arrays)
    versions = [
        _version(ours, run.engine, machine),
        _version(theirs, reference.model.engine, other.installation.facts),
        f"- {machine['system']}, {machine['machine']}, {machine['processor']}",
    ]
    with folder.adding(REPORT) as path:
        path.write_text(_text(ours, theirs, versions, finding, source if has_script else None), "utf-8")
    return {"bug_report": folder.path / REPORT, "script": folder.path / SCRIPT if has_script else None}


def _version(name: str, engine: Engine, facts: Mapping[str, Any]) -> str:
    return f"- {name} on {engine.device.name}, with Python {facts['python']} and numpy {facts['numpy']}"


def _text(ours: str, theirs: str, versions: Sequence[str], finding: Finding, source: str | None) -> str:
    how = f"`{MODEL}` runs on the inputs in `test_data_set_0`."
    if source:
        how = f"Run `python {SCRIPT}` with each version. It holds `{MODEL}` to the output of {source}."
    # An indented block keeps the names in a finding from being read as Markdown.
    said = (line for line in (finding.message, *finding.details) if not line.startswith("--"))
    seen = [f"    {part}" for line in said for part in line.splitlines()]
    lines = [f"# {ours} and {theirs} disagree on a model", "", *seen, "", "## To reproduce", "", how, ""]
    return "\n".join([*lines, "## Versions", "", *versions, ""])


def _storable(value: Value) -> Any:
    """Return the value as an array that numpy stores without pickle, or None if there is no such."""
    if not isinstance(value, np.ndarray):
        return None
    if value.dtype == object:
        return value.astype(str)
    return value if value.dtype.type.__module__ == "numpy" else None
