"""What a check saw, and what it takes to show that again."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

from lar.iteration import Iteration

if TYPE_CHECKING:
    from lar.graph import Graph, Tensor
    from lar.tensors import Value


@dataclass(frozen=True)
class ReproCase:
    """What it takes to show a finding again on a part of the model."""

    tensor: Tensor
    """The offending tensor, in the graph as written."""
    trips: tuple[int, ...]
    iteration: Iteration
    flags: Mapping[str, Any]
    """Keywords for `lar.run` that turn the check on."""
    passes: int = 1
    """The run of a fresh session in which the random operators drew the numbers that led to the finding."""
    twin: tuple[str, Graph] | None = None
    """A flag that names a second model, and that model's graph. It is cut at the same tensors."""
    cut_at: Mapping[Tensor, Value] | None = field(default=None, kw_only=True)
    """The inputs of a part that is known to show it, with their values. That part is tried first."""


@dataclass(frozen=True)
class Finding:
    """What a check saw. An error fails the run, which stops after the current iteration."""

    check: str
    severity: Literal["error", "warning"]
    message: str
    tensor: str | None = None
    node: str | None = None
    op_type: str | None = None
    iteration: int | None = None
    details: Sequence[str] = ()
    """Lines to show below the message: where it happened, and what to try."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """Further keys for the finding's entry in the report."""
    repro_case: ReproCase | None = field(default=None, kw_only=True)
    """What lets --repro cut a case of it out of the model."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Finding:
        own = {field.name for field in fields(cls)} - {"data", "repro_case"}
        rest = {key: value for key, value in stored.items() if key not in own}
        return cls(**{key: value for key, value in stored.items() if key in own}, data=rest)

    def lines(self) -> list[str]:
        lead = f"{self.check} check failed" if self.severity == "error" else "warning"
        return [f"{lead}: {self.message}", *(f"  {line}" for line in self.details)]

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("data", "repro_case")} | {
            **self.data
        }


def first_error(findings: Iterable[Finding], check: str) -> Finding | None:
    """Return the first of a check's findings that fails it, if there is one."""
    return next((found for found in findings if (found.check, found.severity) == (check, "error")), None)
