"""Remedies: the rewrites among which `--speed_up` and `--repair` choose.

Its names import onnx-ir, and `PatternRemedy` onnxscript, so import them within `lar_remedies`.
"""

from typing import TYPE_CHECKING

from lar.lazy import on_first_use

if TYPE_CHECKING:
    from lar.remedies.editor import Editor
    from lar.remedies.pattern import PatternRemedy
    from lar.remedies.remedy import Change, GraphRemedy, Remedy
    from lar.remedies.working_copy import WorkingCopy

__all__ = ["Change", "Editor", "GraphRemedy", "PatternRemedy", "Remedy", "WorkingCopy"]

if not TYPE_CHECKING:
    __getattr__ = on_first_use(__name__, __all__, ("working_copy", "editor", "remedy", "pattern"))
