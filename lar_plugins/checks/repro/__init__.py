"""--repro: the smallest model that still shows a finding."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option

if TYPE_CHECKING:
    from lar.page import Section


def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "repro",
        "Write the smallest sub-model that shows a failed check or an error of the engine.",
        kind="results",
        common=True,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if flags["repro"] is None:
        return None
    from lar_plugins.checks.repro.option import Reproduction

    return Reproduction()


lar_create_stepped_option = lar_create_option


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.checks.repro.summary import section

    return [section(report["repro"])] if "repro" in report else []
