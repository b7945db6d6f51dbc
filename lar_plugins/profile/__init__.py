"""--profile and --profile_host: where the time goes."""

from lar import Flags, Option, hookimpl


@hookimpl
def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "profile", "Write each operator's time as a trace for Perfetto, and show the slowest.", common=True
    )
    flags.add_output("profile_host", "Write the wall time of each stage, plugin and run as a trace.")


@hookimpl
def lar_create_option(flags: Flags) -> Option | None:
    if not (flags["profile"] or flags["profile_host"]):
        return None
    from lar_plugins.profile.option import Profile

    return Profile()
