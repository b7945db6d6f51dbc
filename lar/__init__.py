"""Load and run: run, check and profile models on onnxruntime.

The public API is the `__all__` of this module, and of `lar.devices`, `lar.extras`, `lar.files`, `lar.flags`,
`lar.graph`, `lar.page`, `lar.profiles`, `lar.stats`, `lar.tensors`, `lar.testing` and `lar.text`.
"""

from lar.api import run
from lar.console import Console
from lar.context import Iteration, Run
from lar.counterpart import Counterpart
from lar.engine import Engine, Inference
from lar.errors import DeviceError, EngineError, ExitCode, Fault, LarError, ModelError, UsageError
from lar.feed import Feed
from lar.flags import Flags
from lar.hookspecs import Option, hookimpl
from lar.models.base import Model, ModelFacts, Signature, Use
from lar.models.mdl import GraphModel
from lar.outputs import OutputStore, read_outputs
from lar.pace import Pace
from lar.report import Finding, Scene, read_report
from lar.rounds import Rounds
from lar.timeline import Timeline
from lar.version import VERSION as __version__

__all__ = [
    "Console",
    "Counterpart",
    "DeviceError",
    "Engine",
    "EngineError",
    "ExitCode",
    "Fault",
    "Feed",
    "Finding",
    "Flags",
    "GraphModel",
    "Inference",
    "Iteration",
    "LarError",
    "Model",
    "ModelError",
    "ModelFacts",
    "Option",
    "OutputStore",
    "Pace",
    "Rounds",
    "Run",
    "Scene",
    "Signature",
    "Timeline",
    "UsageError",
    "Use",
    "__version__",
    "hookimpl",
    "read_outputs",
    "read_report",
    "run",
]
