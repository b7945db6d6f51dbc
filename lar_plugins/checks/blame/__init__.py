"""--blame: what each part of the other model of a comparison costs at the outputs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option
from lar.flags import Trait

if TYPE_CHECKING:
    from lar.page import Section


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "blame",
        "With --compare OTHER, measure what each of its changed nodes costs at the outputs.",
        traits=Trait.DRIVER,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not flags["blame"]:
        return None
    from lar_plugins.checks.blame.option import Blame

    return Blame()


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.checks.blame.summary import section

    return [section(report["blame"])] if "blame" in report else []
