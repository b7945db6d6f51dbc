"""--compare: the model's tensors against those of a reference."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option, UsageError
from lar.context.purposes import Purpose
from lar.flags import setting

if TYPE_CHECKING:
    from lar.page import Section


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "compare",
        "Fail at the first tensor that differs from REF's: unoptimized, a device, a model file or "
        "torch:FILE.py:FUNCTION.",
        metavar="REF",
        common=True,
    )
    flags.add_value(
        "compare_provider_option",
        "An option of the provider that runs the REF of --compare. May be repeated.",
        metavar="KEY=VALUE",
        parse=setting,
        repeat=True,
    )


def lar_purpose(flags: Flags) -> Purpose | None:
    if flags["compare_provider_option"] and flags["compare"] is None:
        raise UsageError("--compare_provider_option needs --compare")
    return None if flags["compare"] is None else Purpose.COMPARISON


def lar_create_option(flags: Flags) -> Option | None:
    if flags["compare"] is None:
        return None
    from lar_plugins.checks.compare.check import Comparison

    return Comparison(flags["compare"])


def lar_create_stepped_option(flags: Flags) -> Option | None:
    if flags["compare"] is None:
        return None
    from lar_plugins.checks.compare.quality import Quality

    return Quality(flags["compare"])


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.checks.compare.page import section

    return [section(report)] if "compare" in report else []
