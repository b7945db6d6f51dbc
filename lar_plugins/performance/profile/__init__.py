"""--profile and --profile_host: where the time goes."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Flags, Option, Result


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


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    from lar_plugins.performance.profile import host, operators

    if "profile" in report:
        yield operators.describe(report["profile"], report, {})
    if "profile_host" in report:
        yield host.describe(report["profile_host"])
