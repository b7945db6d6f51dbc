"""--repair: a proved copy of a model that does not load, or is frozen at one batch size."""

from lar import Flags, LarError, Option, Run, UsageError
from lar.flags import Trait


def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "repair",
        "Write a repaired and verified copy of the model. Other flags then apply to that.",
        kind="export",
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
    from lar_plugins.transform.repair.option import RepairFirst

    return RepairFirst()


def lar_cure(run: Run, remedy: str | None, frees_batch: bool) -> list[str] | None:
    from lar_plugins.transform.repair.advice import command_for

    return command_for(run, remedy, frees_batch)


def lar_cure_error(run: Run, error: LarError) -> list[str] | None:
    from lar_plugins.transform.repair.advice import command_for_error

    return command_for_error(run, error)
