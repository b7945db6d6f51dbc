"""--versus: is another model, device or runtime faster?"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option, UsageError
from lar.flags import path, setting

if TYPE_CHECKING:
    from lar.page import Section


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "versus",
        "Time REF in turn with the model, and say which is faster. It takes what --compare takes.",
        metavar="REF",
        parse=path,
    )
    flags.add_value(
        "versus_provider_option",
        "An option of the provider that runs the REF of --versus. May be repeated.",
        metavar="KEY=VALUE",
        parse=setting,
        repeat=True,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not flags["versus"]:
        if flags["versus_provider_option"]:
            raise UsageError("--versus_provider_option needs --versus")
        return None

    from lar_plugins.performance.versus.option import Versus

    return Versus()


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.performance.versus.summary import section

    return [section(report)] if "versus" in report else []
