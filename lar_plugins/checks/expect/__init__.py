"""--expect and --output_shape: hold results to what was stored."""

from collections.abc import Iterator, Mapping
from typing import Any

from lar import Flags, Option, Result, hookimpl
from lar.flags import Trait
from lar.results import Coverage


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "expect",
        "Fail unless outputs, or any named tensors, have these values. In any format of --input.",
        metavar="NAME:SOURCE",
        repeat=True,
        common=True,
        traits=Trait.JUDGES_VALUES,
    )
    flags.add_value(
        "output_shape",
        "Fail unless an output has this shape, like y:1,10. ? stands for any size.",
        metavar="NAME:DIMS",
        repeat=True,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not flags["expect"]:
        return None
    from lar_plugins.checks.expect.check import ExpectCheck

    return ExpectCheck()


@hookimpl(specname="lar_create_option")
def lar_create_shape_option(flags: Flags) -> Option | None:
    if not flags["output_shape"]:
        return None
    from lar_plugins.checks.expect.shapes import ShapeCheck

    return ShapeCheck()


def lar_describe_report(report: Mapping[str, Any]) -> Iterator[Result]:
    from lar_plugins.checks.expect import result, shapes

    for name, describe in ("expect", result.describe), ("output_shape", shapes.describe):
        if name in report:
            yield describe(report[name], Coverage.of_report(report, name))
