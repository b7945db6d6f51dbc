"""What a check of a decoder has found in one of the situations that it tries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from lar import text
from lar.context.run import Run
from lar.errors import EngineError
from lar.generation.reading import refusing_node
from lar.graph import Node, modules
from lar.judging import error_at
from lar.models.stepped import Call


class Fault(NamedTuple):
    message: str
    call: Call
    lines: Sequence[str]
    """The details, which end with what to try."""
    node: Node | None = None
    tensor: str | None = None
    error: float | None = None


class Situation(NamedTuple):
    name: str
    words: str
    """What was covered, why that does not apply, or what has gone wrong."""
    is_tried: bool = True
    error: float = 0.0
    fault: Fault | None = None

    @classmethod
    def failed(cls, name: str, fault: Fault) -> "Situation":
        return cls(name, fault.message, error=fault.error or 0.0, fault=fault)

    @classmethod
    def refused(cls, name: str, message: str, error: EngineError, advice: str) -> "Situation":
        """Return a situation in which the engine has failed."""
        node = refusing_node(error)
        rows = [("node", f"{node.name} ({node.op_type})"), *modules.rows(node.module)] if node else []
        lines = [*text.table(rows, indent=0), *error._lines, advice]
        return cls.failed(name, Fault(message, error._call, lines, node))

    def as_json(self) -> dict[str, Any]:
        passed = not self.fault if self.is_tried else None
        return {"name": self.name, "passed": passed, "reason": self.words, "error": self.error}

    def report(self, run: Run, check: str, iteration: int) -> None:
        """Add the finding of its fault, if it has one."""
        if fault := self.fault:
            data = {"situation": self.name, "error": fault.error}
            with run.progress.in_call(fault.call):
                run.add_finding(
                    error_at(check, fault.message, fault.tensor, fault.node, iteration, fault.lines, data)
                )
