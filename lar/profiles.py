"""Profiles of kernels, and running or profiling the parts of a graph."""

from lar.profiling.calls import KernelCall
from lar.profiling.costs import NodeCosts
from lar.profiling.operators import operator_label, tabulate_operators
from lar.profiling.submodels import Submodel, profile_submodels
from lar.profiling.trace import Lineage, Trace

__all__ = [
    "KernelCall",
    "Lineage",
    "NodeCosts",
    "Submodel",
    "Trace",
    "operator_label",
    "profile_submodels",
    "tabulate_operators",
]
