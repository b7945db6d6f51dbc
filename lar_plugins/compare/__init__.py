"""--compare: the model's tensors against those of a reference."""

from lar import Flags, Option, hookimpl


@hookimpl
def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "compare",
        "Fail at the first tensor that differs from REF's: unoptimized, a device, or another model file.",
        metavar="REF",
        common=True,
    )


@hookimpl
def lar_create_option(flags: Flags) -> Option | None:
    if flags["compare"] is None:
        return None
    from lar_plugins.compare.check import Comparison

    return Comparison(flags["compare"])
