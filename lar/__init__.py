"""Load and run: run, check and profile models on onnxruntime.

The public API is the `__all__` of this module, and of `lar.devices`, `lar.extras`, `lar.files`, `lar.flags`,
`lar.graph`, `lar.judging`, `lar.page`, `lar.profiles`, `lar.remedies`, `lar.results`, `lar.stats`,
`lar.tensors`, `lar.testing` and `lar.text`.

Each name is imported on first use, so `import lar` brings in neither numpy nor the engine.
"""

import importlib
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from lar.version import VERSION as __version__

if TYPE_CHECKING:
    from lar.api import read_report, run
    from lar.api.report import CheckError, Report
    from lar.console import Console
    from lar.context.check import Check, StatefulCheck
    from lar.context.executor import Executor, Need
    from lar.context.feed import Feed
    from lar.context.gates import Gates
    from lar.context.inputs import CandidateSet, FreeDim, InputMaker, InputVariant
    from lar.context.option import Option
    from lar.context.pace import Pace
    from lar.context.rounds import Rounds
    from lar.context.run import Run
    from lar.context.settings import Alternative, Tunable
    from lar.engine import Engine, Inference
    from lar.errors import (
        DeviceError,
        EngineError,
        ExitCode,
        Fault,
        LarError,
        ModelError,
        NotApplicable,
        UsageError,
    )
    from lar.flags import Flags
    from lar.hookspecs import hookimpl
    from lar.iteration import Iteration
    from lar.models.base import Model
    from lar.models.mdl import GraphModel
    from lar.models.sources import ModuleCall, ModuleSource, TensorSource
    from lar.onnxfile.facts import ModelFacts, Signature, Use
    from lar.outputs import OutputStore, read_outputs
    from lar.references.model import ReferenceModel
    from lar.results import Result, Verdict
    from lar.results.findings import Finding, ReproCase
    from lar.stash import Key
    from lar.timeline import Timeline

__all__ = [
    "Alternative",
    "CandidateSet",
    "Check",
    "CheckError",
    "Console",
    "DeviceError",
    "Engine",
    "EngineError",
    "Executor",
    "ExitCode",
    "Fault",
    "Feed",
    "Finding",
    "Flags",
    "FreeDim",
    "Gates",
    "GraphModel",
    "Inference",
    "InputMaker",
    "InputVariant",
    "Iteration",
    "Key",
    "LarError",
    "Model",
    "ModelError",
    "ModelFacts",
    "ModuleCall",
    "ModuleSource",
    "Need",
    "NotApplicable",
    "Option",
    "OutputStore",
    "Pace",
    "ReferenceModel",
    "Report",
    "ReproCase",
    "Result",
    "Rounds",
    "Run",
    "Signature",
    "StatefulCheck",
    "TensorSource",
    "Timeline",
    "Tunable",
    "UsageError",
    "Use",
    "Verdict",
    "__version__",
    "hookimpl",
    "read_outputs",
    "read_report",
    "run",
]

# Official builds send telemetry unless this is set before they are imported, whoever imports them.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Those that every run needs come first.
_MODULES = (
    *("errors", "stash", "console", "timeline", "flags", "engine", "iteration", "onnxfile.facts", "results"),
    *("results.findings", "models.base", "models.mdl", "context.executor", "context.feed", "context.option"),
    *(
        "context.gates",
        "context.pace",
        "context.rounds",
        "context.run",
        "hookspecs",
        "context.check",
        "context.settings",
    ),
    *("context.inputs", "models.sources", "outputs", "references.model", "api", "api.report"),
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            modules = (vars(importlib.import_module(f"lar.{module}")) for module in _MODULES)
            return globals().setdefault(name, next(members[name] for members in modules if name in members))
        if name.isidentifier() and not name.startswith("_") and find_spec(f"lar.{name}"):
            return importlib.import_module(f"lar.{name}")
        raise AttributeError(f"module 'lar' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list({*globals(), *__all__})
