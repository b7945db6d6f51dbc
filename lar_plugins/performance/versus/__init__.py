"""--versus: is another model faster?"""

from lar import Flags, Option
from lar.flags import path


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "versus",
        "Time another model in turn with this one, and say which is faster.",
        metavar="MODEL",
        parse=path,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not flags["versus"]:
        return None

    from lar_plugins.performance.versus.option import Versus

    return Versus()
