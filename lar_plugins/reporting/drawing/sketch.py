"""What a drawing shows, as plain data. Reports store it, so its keys are part of their format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["operator", "input", "weight", "constant", "output", "stub"]
Mark = Literal["offender", "warning", "fallback"]


@dataclass(slots=True)
class SketchBox:
    kind: Kind
    title: str
    lines: Sequence[str] = ()
    cluster: int | None = None
    place: str = ""
    """An operator's, in the schedule."""
    fused: Sequence[str] = ()
    phase: str | None = None
    time: str = ""
    heat: float | None = None
    """The operator's time as a share of the slowest operator's."""
    mark: Mark | None = None
    remark: str = ""
    """The reason for the mark."""


@dataclass(slots=True)
class Arrow:
    source: int
    target: int
    lines: Sequence[str] = ()
    mark: Mark | None = None


@dataclass(slots=True)
class Cluster:
    kind: Literal["subgraph", "device"]
    title: str
    parent: int | None


@dataclass
class Sketch:
    """Boxes and clusters are referred to by their index."""

    title: str = ""
    subtitle: str = ""
    boxes: list[SketchBox] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    clusters: list[Cluster] = field(default_factory=list)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Sketch":
        return cls(
            stored["title"],
            stored["subtitle"],
            [SketchBox(**box) for box in stored["boxes"]],
            [Arrow(**arrow) for arrow in stored["arrows"]],
            [Cluster(**cluster) for cluster in stored["clusters"]],
        )
