"""--output_folder and --ckpt: keep every output, and go on after the job has died."""

from functools import partial

from lar import Flags, Option, UsageError
from lar.flags import Trait, integer, path


def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "output_folder",
        "Keep every iteration's outputs, and checkpoints.",
        kind="folder",
        traits=Trait.DRIVER,
    )
    add = partial(flags.add_value, traits=Trait.DRIVER)
    add(
        "ckpt_frequency",
        "Iterations between checkpoints. Default: a power of ten that makes about 100 at most.",
        metavar="N",
        parse=integer(1),
    )
    add("ckpt_keep", "Keep only the newest checkpoints.", metavar="N", parse=integer(1))
    add("ckpt", "Go on from a ckpt.json, or from a folder's newest whole one.", metavar="PATH", parse=path)


def lar_create_option(flags: Flags) -> Option | None:
    if not (flags["output_folder"] or flags["ckpt"]):
        for name in ("ckpt_frequency", "ckpt_keep"):
            if flags.given(name):
                raise UsageError(f"--{name} does nothing without --output_folder")
        return None
    from lar_plugins.data.checkpoints.option import Checkpoints

    return Checkpoints()
