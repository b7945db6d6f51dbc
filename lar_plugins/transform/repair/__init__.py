"""--repair: a proved copy of a model that does not load, or is frozen at one batch size."""

from lar import Flags, Option, Run, UsageError
from lar.flags import Trait


def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "repair",
        "Write a repaired and verified copy of the model. Other flags then apply to that.",
        kind="model",
        common=True,
        traits=Trait.DRIVER,
    )
    flags.add_switch(
        "free_batch", "Have --repair free a batch size that is declared fixed.", traits=Trait.DRIVER
    )


def lar_create_option(flags: Flags) -> Option | None:
    if not flags["repair"]:
        if flags["free_batch"]:
            raise UsageError("--free_batch does nothing without --repair")
        return None
    if flags["repair"].suffix.lower() != ".onnx":
        raise UsageError("--repair must name an .onnx file")
    from lar_plugins.transform.repair.option import RepairFirst

    return RepairFirst()


def lar_cure(run: Run, remedy: str | None, frees_batch: bool) -> list[str] | None:
    from lar_plugins.transform.repair.advice import command_that_cures

    return command_that_cures(run, remedy, frees_batch)
