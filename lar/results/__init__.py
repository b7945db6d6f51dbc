"""What a run has found, as typed data that the terminal, Markdown, the page, JUnit and JSON each render."""

from lar.results.blocks import (
    Block,
    Box,
    Chart,
    Column,
    Facts,
    Figure,
    Gallery,
    Series,
    Table,
    Thumbnail,
    Verbatim,
)
from lar.results.coverage import Coverage
from lar.results.result import Result, Verdict

__all__ = [
    "Block",
    "Box",
    "Chart",
    "Column",
    "Coverage",
    "Facts",
    "Figure",
    "Gallery",
    "Result",
    "Series",
    "Table",
    "Thumbnail",
    "Verbatim",
    "Verdict",
]
