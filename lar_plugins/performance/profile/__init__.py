"""--profile and --profile_host: where the time goes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option

if TYPE_CHECKING:
    from lar.page import Section


def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "profile", "Write each operator's time as a trace for Perfetto, and show the slowest.", common=True
    )
    flags.add_output("profile_host", "Write the wall time of each stage, plugin and run as a trace.")


def lar_create_option(flags: Flags) -> Option | None:
    if not (flags["profile"] or flags["profile_host"]):
        return None
    from lar_plugins.performance.profile.option import Profile

    return Profile()


def lar_page_sections(report: Mapping[str, Any]) -> "list[Section]":
    from lar.timing.operator_page import section

    if not (results := report.get("profile")):
        return []
    return [section("profile", results)]
