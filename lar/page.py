"""Sections that only the page of `--html` shows. What every format should show is a `lar.Result`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from lar.results.blocks import Block, Chart, Column, Facts, Series, Table

__all__ = ["Block", "Chart", "Column", "Facts", "Picture", "Section", "Series", "Table"]


@dataclass(frozen=True)
class Picture:
    """A drawing of the plugin's own."""

    svg: str
    """An `<svg>` element. It goes into the page as it is."""
    title: str = ""


@dataclass(frozen=True)
class Section:
    """A titled part of the page."""

    key: str
    """The key of the report that it shows. One that nothing shows is listed as it stands."""
    title: str
    blocks: Sequence[Block | Picture]
    _: KW_ONLY
    rank: int = 70
    """Lower comes first, after the findings: the model has 10, timing 20, operators 30 and checks 40."""
