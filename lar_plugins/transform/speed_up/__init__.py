"""--speed_up: why a model is slow, and a faster one that gives the same answers."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Flags, Option, Result, UsageError
from lar.flags import Trait


def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "speed_up",
        "Say why the model is slow, and write a faster one with the same answers to this file or folder.",
        kind="export",
        common=True,
        traits=Trait.DRIVER | Trait.JUDGES_VALUES | Trait.REMEDIES,
    )
    flags.add_switch(
        "portable",
        "Keep --speed_up from raising the opset, and from using onnxruntime's own operators.",
        traits=Trait.DRIVER,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if flags["portable"] and not flags.has(Trait.REMEDIES):
        raise UsageError("--portable does nothing without --speed_up or --convert")
    if not flags["speed_up"]:
        return None
    from lar_plugins.transform.speed_up.option import SpeedUp

    return SpeedUp()


def lar_remedies_are_portable(flags: Flags) -> bool:
    # A conversion is often for another runtime, so only --speed_up may tie its result to this one.
    return bool(flags["portable"] or not flags["speed_up"])


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "speed_up" in report:
        from lar_plugins.transform.speed_up.result import describe

        yield describe(report["speed_up"])
