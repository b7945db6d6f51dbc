"""Remedies: the rewrites among which `--speed_up` and `--repair` choose.

Its names import onnx-ir, and `PatternRemedy` onnxscript, so import them within `lar_remedies`.
"""

from typing import TYPE_CHECKING

from lar.lazy import on_first_use

if TYPE_CHECKING:
    from lar.remedies.editor import Editor
    from lar.remedies.node_remedy import NodeRemedy
    from lar.remedies.pattern_remedy import PatternRemedy
    from lar.remedies.remedy import Change, GraphRemedy, Remedy
    from lar.remedies.repairing import Ambiguous, Proof, Repair, Unproved, Unrepairable
    from lar.remedies.working_copy import WorkingCopy

__all__ = [
    "Ambiguous",
    "Change",
    "Editor",
    "GraphRemedy",
    "NodeRemedy",
    "PatternRemedy",
    "Proof",
    "Remedy",
    "Repair",
    "Unproved",
    "Unrepairable",
    "WorkingCopy",
]

if not TYPE_CHECKING:
    _MODULES = ("working_copy", "editor", "remedy", "node_remedy", "repairing", "pattern_remedy")
    __getattr__ = on_first_use(__name__, __all__, _MODULES)
