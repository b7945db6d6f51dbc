"""Latency and memory over time. They are kept for --report and --html, which alone can show them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option, hookimpl

if TYPE_CHECKING:
    from lar.page import Section


@hookimpl
def lar_create_option(flags: Flags) -> Option | None:
    if not flags.as_given("report", "html"):
        return None
    from lar_plugins.history.option import History

    return History()


@hookimpl
def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.history.page import sections

    return list(sections(report))
