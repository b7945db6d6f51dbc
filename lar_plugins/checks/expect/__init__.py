"""--expect and --output_shape: hold results to what was stored."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lar import Flags, Option

if TYPE_CHECKING:
    from lar.page import Section


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "expect",
        "Fail unless outputs, or any named tensors, have these values. In any format of --input.",
        metavar="NAME:SOURCE",
        repeat=True,
        common=True,
    )
    flags.add_value(
        "output_shape",
        "Fail unless an output has this shape, like y:1,10. ? stands for any size.",
        metavar="NAME:DIMS",
        repeat=True,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not (flags["expect"] or flags["output_shape"]):
        return None
    from lar_plugins.checks.expect.option import Assertions

    return Assertions()


def lar_page_sections(report: Mapping[str, Any]) -> list["Section"]:
    from lar_plugins.checks.expect.page import sections

    return list(sections(report))
