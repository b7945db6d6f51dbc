"""The blocks that a Result is made of. Cells keep their numbers, and every string stays text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias


class Figure(NamedTuple):
    """A number with the words that spell it, for a cell, a fact or a highlight."""

    value: Any
    words: str


class Verbatim(NamedTuple):
    """Text whose lines and indentation are kept, such as a generated answer or a command to paste."""

    text: str
    title: str = ""


@dataclass(frozen=True)
class Facts:
    """Labelled values. Those that are None are left out, and a string may have several lines."""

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
    is_detail: bool = False
    """Whether the terminal leaves it out."""


@dataclass(frozen=True)
class Table:
    """A table that the reader can sort and, if it is long, search. A column without any value is left out."""

    columns: Sequence[Column | str]
    rows: Sequence[Sequence[Any]]
    title: str = ""
    _: KW_ONLY
    brief: int = 20
    """The number of rows that the terminal shows."""
    left_out: int = 0
    """The number of further rows that it does not hold."""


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


class Box(NamedTuple):
    """A rectangle behind a chart's series, in the units of its axes."""

    left: float
    right: float
    bottom: float
    top: float
    label: str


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
    """These spell the values of an axis. In a Result, only the functions of `lar.text` are kept."""
    boxes: Sequence[Box] = ()


class Thumbnail(NamedTuple):
    """A small picture with its caption."""

    caption: str
    jpeg: str
    """The file's bytes in base64."""


class Gallery(NamedTuple):
    """Pictures for the page. The other formats show their captions."""

    pictures: Sequence[Thumbnail]
    title: str = ""
    legend: str = ""


Block: TypeAlias = str | Facts | Table | Chart | Verbatim | Gallery
"""A string is a paragraph."""
