"""A model's graph, and probes that measure inside it.

Its modules are imported on first use. `Pass`, `Probe`, `Merge`, `Readings` and `Alarm` are light. The others
import onnx, which a plugin should put off until its flags are set.
"""

from typing import TYPE_CHECKING

from lar.lazy import on_first_use

if TYPE_CHECKING:
    from lar.graph.backward import Backward, GradientRule, Gradients, Operand
    from lar.graph.builder import Builder, Ref
    from lar.graph.extraction import embed_weights, extract
    from lar.graph.folding import foldable_nodes
    from lar.graph.marks import PHASE, SERVES, STAGE
    from lar.graph.modules import ModuleInfo
    from lar.graph.passes import Pass
    from lar.graph.probe import Alarm, Merge, Probe, Readings
    from lar.graph.structure import Graph, Node, Scope, Tensor, read_stored
    from lar.graph.walk import FetchedTensor, Step, Walk
    from lar.graph.watch import Watch

__all__ = [
    "PHASE",
    "SERVES",
    "STAGE",
    "Alarm",
    "Backward",
    "Builder",
    "FetchedTensor",
    "GradientRule",
    "Gradients",
    "Graph",
    "Merge",
    "ModuleInfo",
    "Node",
    "Operand",
    "Pass",
    "Probe",
    "Readings",
    "Ref",
    "Scope",
    "Step",
    "Tensor",
    "Walk",
    "Watch",
    "embed_weights",
    "extract",
    "foldable_nodes",
    "read_stored",
]


# The light ones first.
_MODULES = (
    "passes",
    "probe",
    "marks",
    "modules",
    "structure",
    "builder",
    "backward",
    "folding",
    "extraction",
    "watch",
    "walk",
)

if not TYPE_CHECKING:
    __getattr__ = on_first_use(__name__, __all__, _MODULES)
