"""A model's graph, and probes that measure inside it.

This package imports onnx. A plugin imports it only once its flags are set.
"""

from lar.graph.backward import Backward, GradientRule, Gradients, Operand
from lar.graph.builder import Builder, Ref
from lar.graph.extract import embed_weights, extract
from lar.graph.folding import foldable_nodes
from lar.graph.probe import Alarm, Merge, Probe, Readings
from lar.graph.structure import Graph, Node, Scope, Tensor
from lar.graph.walk import Sighting, Step, Walk
from lar.graph.watch import Watch
from lar.graph.weights import read_stored

__all__ = [
    "Alarm",
    "Backward",
    "Builder",
    "GradientRule",
    "Gradients",
    "Graph",
    "Merge",
    "Node",
    "Operand",
    "Probe",
    "Readings",
    "Ref",
    "Scope",
    "Sighting",
    "Step",
    "Tensor",
    "Walk",
    "Watch",
    "embed_weights",
    "extract",
    "foldable_nodes",
    "read_stored",
]
