"""--convert: the smallest model of a lower precision that stays within the bounds."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Flags, Option, Result, UsageError
from lar.flags import Trait, choice, number, percent

KINDS = {
    "float16": "lar_plugins.transform.convert.float16.kind:Float16",
    "int8": "lar_plugins.transform.convert.quantise.base:DynamicInt8",
    "int8_static": "lar_plugins.transform.convert.quantise.static:StaticInt8",
    "int4": "lar_plugins.transform.convert.quantise.blocks:Int4",
}
"""The class of each kind, which is imported only when it is asked for."""


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "convert",
        f"Write the smallest verified model to --convert_output: {', '.join(KINDS)}.",
        metavar="KIND",
        parse=choice(*KINDS),
        common=True,
        traits=Trait.DRIVER | Trait.JUDGES_VALUES | Trait.SECOND_MODEL | Trait.REMEDIES,
    )
    flags.add_output(
        "convert_output",
        "The .onnx file that --convert writes, or the folder for a language model.",
        kind="export",
        traits=Trait.DRIVER,
    )
    flags.add_value(
        "convert_hold_back",
        "The share of the items that --convert keeps from its search, to verify on.",
        metavar="PERCENT",
        parse=_share,
        default=33,
        traits=Trait.DRIVER,
    )
    flags.add_value(
        "headroom",
        "How many times larger than on the inputs a tensor may get, and still fit --convert float16.",
        metavar="FACTOR",
        parse=_factor,
        default=4,
        traits=Trait.DRIVER,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if flags.given("headroom") and flags["convert"] != "float16":
        raise UsageError("--headroom does nothing without --convert float16")
    if not flags["convert"]:
        if given := next(filter(flags.given, ("convert_output", "convert_hold_back")), None):
            raise UsageError(f"--{given} does nothing without --convert")
        return None
    if not flags["convert_output"]:
        raise UsageError("--convert needs --convert_output, the file to write")
    from pkgutil import resolve_name

    from lar_plugins.transform.convert.option import Convert

    return Convert(resolve_name(KINDS[flags["convert"]]))


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    if "convert" in report:
        from lar_plugins.transform.convert.result import describe

        yield describe(report["convert"])


def _share(word: str) -> float:
    if (value := percent(word)) >= 100:
        raise ValueError("expected a percentage below 100")
    return value


def _factor(word: str) -> float:
    if not 1 <= (value := number()(word)) <= 1024:
        raise ValueError("expected a factor from 1 to 1024")
    return value
