"""Load and run: run, check and profile models on onnxruntime.

The public API is this module with `lar.flags`, `lar.graph`, `lar.tensors` and `lar.text`.
"""

from lar.api import run
from lar.context import Iteration, Run
from lar.engine import Engine
from lar.errors import EngineError, ExitCode, Fault, LarError, ModelError, UsageError
from lar.files import write_json
from lar.flags import Flags
from lar.hookspecs import Option, hookimpl
from lar.models.base import Model, ModelFacts, Signature, Use
from lar.models.mdl import GraphModel
from lar.models.trace import KernelCall, Trace
from lar.report import Finding
from lar.timeline import Timeline
from lar.version import VERSION as __version__

__all__ = [
    "Engine",
    "EngineError",
    "ExitCode",
    "Fault",
    "Finding",
    "Flags",
    "GraphModel",
    "Iteration",
    "KernelCall",
    "LarError",
    "Model",
    "ModelError",
    "ModelFacts",
    "Option",
    "Run",
    "Signature",
    "Timeline",
    "Trace",
    "UsageError",
    "Use",
    "__version__",
    "hookimpl",
    "run",
    "write_json",
]
