"""Load and run: run, check and profile models on onnxruntime.

The public API is this module with `lar.flags`, `lar.graph`, `lar.stats`, `lar.tensors` and `lar.text`.
"""

from lar.api import run
from lar.console import Console
from lar.context import Iteration, Run
from lar.counterpart import Counterpart
from lar.devices import device_fault, find_device, inventory
from lar.engine import Device, Engine, Inference
from lar.errors import DeviceError, EngineError, ExitCode, Fault, LarError, ModelError, UsageError
from lar.feed import Feed
from lar.files.fingerprint import fingerprint
from lar.files.folder import OutputFolder
from lar.files.write import make_whole, open_whole, strict_json, write_json, writing
from lar.flags import Flags
from lar.hookspecs import Option, hookimpl
from lar.models.base import Model, ModelFacts, Signature, Use
from lar.models.mdl import GraphModel
from lar.models.operators import operator_label, tabulate_operators
from lar.models.piece import Piece, profile_pieces
from lar.models.survey import Survey
from lar.models.trace import KernelCall, Lineage, Trace
from lar.outputs import OutputStore, read_outputs
from lar.pace import Pace
from lar.report import Finding, Scene, read_report
from lar.rounds import Rounds
from lar.timeline import Timeline
from lar.version import VERSION as __version__

__all__ = [
    "Console",
    "Counterpart",
    "Device",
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
    "KernelCall",
    "LarError",
    "Lineage",
    "Model",
    "ModelError",
    "ModelFacts",
    "Option",
    "OutputFolder",
    "OutputStore",
    "Pace",
    "Piece",
    "Rounds",
    "Run",
    "Scene",
    "Signature",
    "Survey",
    "Timeline",
    "Trace",
    "UsageError",
    "Use",
    "__version__",
    "device_fault",
    "find_device",
    "fingerprint",
    "hookimpl",
    "inventory",
    "make_whole",
    "open_whole",
    "operator_label",
    "profile_pieces",
    "read_outputs",
    "read_report",
    "run",
    "strict_json",
    "tabulate_operators",
    "write_json",
    "writing",
]
