"""What a plugin can put on the page that `--html` writes. Every string but a picture's SVG stays text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias

__all__ = ["Block", "Chart", "Column", "Facts", "Picture", "Section", "Series", "Table"]


@dataclass(frozen=True)
class Facts:
    """Labelled values. Those that are None are left out."""

    values: Mapping[str, Any]
    title: str = ""


@dataclass(frozen=True)
class Column:
    """A table's heading, and how its values are shown."""

    title: str
    format: Callable[[Any], str] | None = None
    """Spells a cell, unless that is None. Numbers still sort by their value."""
    _: KW_ONLY
    bar: bool = False
    """Whether to show each number's size as a bar."""


@dataclass(frozen=True)
class Table:
    """A table that the reader can sort and, if it is long, search."""

    columns: Sequence[Column | str]
    rows: Sequence[Sequence[Any]]
    title: str = ""


@dataclass(frozen=True)
class Series:
    """Points of a chart that are drawn alike."""

    name: str
    x: Sequence[float]
    y: Sequence[float | str]
    """NaN and the infinities, which a report holds as strings, are drawn at the chart's edge."""
    _: KW_ONLY
    style: Literal["dots", "line", "bars", "rings"] = "dots"
    """Rings point out a few points of another series."""
    labels: Sequence[str] = ()
    """For each point, what to show when the reader selects it."""
    is_alarming: bool = False


@dataclass(frozen=True)
class Chart:
    """Series over one pair of axes."""

    title: str
    series: Sequence[Series]
    _: KW_ONLY
    x_title: str = ""
    y_title: str = ""
    is_log: bool = False
    """Whether the y axis is logarithmic. Values of 0 and less are left out."""
    levels: Mapping[str, float] = field(default_factory=dict)
    """Horizontal lines, by their labels."""
    bounds: tuple[float, float] | None = None
    """Values beyond these are drawn at the edge, so that they do not squash the rest."""
    x_format: Callable[[float], str] | None = None
    y_format: Callable[[float], str] | None = None
    """These spell the values of an axis, as `lar.text.duration` does milliseconds."""


@dataclass(frozen=True)
class Picture:
    """A drawing of the plugin's own."""

    svg: str
    """An `<svg>` element. It goes into the page as it is."""
    title: str = ""


Block: TypeAlias = str | Facts | Table | Chart | Picture
"""A string is a paragraph."""


@dataclass(frozen=True)
class Section:
    """A titled part of the page."""

    key: str
    """The key of the report that it shows. One that no section shows is listed as it stands."""
    title: str
    blocks: Sequence[Block]
    _: KW_ONLY
    rank: int = 70
    """Lower comes first, after the findings: the model has 10, timing 20, operators 30 and checks 40."""
