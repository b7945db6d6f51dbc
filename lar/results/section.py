"""What only the page shows."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from lar.results.blocks import Block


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
