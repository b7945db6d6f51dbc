"""Load and run: run, check and profile models on onnxruntime.

The public API is the `__all__` of this module, and of `lar.devices`, `lar.extras`, `lar.files`, `lar.flags`,
`lar.graph`, `lar.page`, `lar.profiles`, `lar.results`,
`lar.stats`, `lar.tensors`, `lar.testing` and `lar.text`.
"""

from lar.api import run
from lar.console import Console
from lar.context.check import Check
from lar.context.executor import Executor, Need
from lar.context.feed import Feed
from lar.context.option import Option
from lar.context.pace import Pace
from lar.context.rounds import Rounds
from lar.context.run import Run
from lar.engine import Engine, Inference
from lar.errors import DeviceError, EngineError, ExitCode, Fault, LarError, ModelError, UsageError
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
from lar.runner.report import read_report
from lar.stash import Key
from lar.timeline import Timeline
from lar.version import VERSION as __version__

__all__ = [
    "Check",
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
    "GraphModel",
    "Inference",
    "Iteration",
    "Key",
    "LarError",
    "Model",
    "ModelError",
    "ModelFacts",
    "ModuleCall",
    "ModuleSource",
    "Need",
    "Option",
    "OutputStore",
    "Pace",
    "ReferenceModel",
    "ReproCase",
    "Result",
    "Rounds",
    "Run",
    "Signature",
    "TensorSource",
    "Timeline",
    "UsageError",
    "Use",
    "Verdict",
    "__version__",
    "hookimpl",
    "read_outputs",
    "read_report",
    "run",
]
