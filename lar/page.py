"""Sections that only the page of `--html` shows. What every format should show is a `lar.Result`."""

from lar.results.blocks import Block, Chart, Column, Facts, Series, Table
from lar.results.section import Picture, Section

__all__ = ["Block", "Chart", "Column", "Facts", "Picture", "Section", "Series", "Table"]
