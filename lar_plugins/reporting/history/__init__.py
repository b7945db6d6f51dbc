"""Latency and memory over time. They are kept for --report and --html, which alone can show them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option
from lar.flags import Trait

if TYPE_CHECKING:
    from lar.page import Section


def lar_create_option(flags: Flags) -> Option | None:
    if not flags.given_with(Trait.REPORT):
        return None
    from lar_plugins.reporting.history.option import History

    return History()


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.reporting.history.page import sections

    return list(sections(report))
