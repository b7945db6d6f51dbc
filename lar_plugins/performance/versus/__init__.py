"""--versus: is another model, device or runtime faster?"""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Flags, Option, Result, UsageError
from lar.flags import Trait, path, setting


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "versus",
        "Time REF in turn with the model, and say which is faster. It takes what --compare takes.",
        metavar="REF",
        parse=path,
        traits=Trait.JUDGES_SPEED,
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


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "versus" in report:
        from lar_plugins.performance.versus.result import describe

        yield describe(report["versus"])
