"""--blame: what each part of the other model of a comparison costs at the outputs."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Flags, Option, Result
from lar.flags import Trait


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


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "blame" in report:
        from lar_plugins.checks.blame.result import describe

        yield describe(report["blame"])
