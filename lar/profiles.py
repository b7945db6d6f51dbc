"""Profiles of kernels, and running or profiling a graph in pieces."""

from lar.models.operators import operator_label, tabulate_operators
from lar.models.piece import Piece, profile_pieces
from lar.models.survey import Survey
from lar.models.trace import KernelCall, Lineage, Trace

__all__ = [
    "KernelCall",
    "Lineage",
    "Piece",
    "Survey",
    "Trace",
    "operator_label",
    "profile_pieces",
    "tabulate_operators",
]
