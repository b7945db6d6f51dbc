"""The model's inputs: given by the user, or else generated."""

from lar import Flags, Option, hookimpl
from lar.flags import integer


@hookimpl
def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "input",
        "Input data: .npy, .npz, .pb, .json, .bin, an image, a test_data_set folder or a literal like "
        "x:[1,2,3]. Join several with ; or repeat the flag. A sole input needs no name.",
        metavar="NAME:SOURCE",
        repeat=True,
        aliases=["input_file"],
        common=True,
        setup=True,
    )
    flags.add_value(
        "input_shape",
        "An input's shape, like x:1,3,8,8.",
        metavar="NAME:DIMS",
        repeat=True,
        common=True,
        setup=True,
    )
    flags.add_value(
        "dim", "A named dimension, like batch=8.", metavar="NAME=N", repeat=True, common=True, setup=True
    )
    flags.add_value(
        "batch_size", "The batch dimension of every input.", metavar="N", parse=integer(1), setup=True
    )
    flags.add_value(
        "input_range",
        "The least and the greatest value to generate for an input, or to scale an image to.",
        metavar="NAME:LO,HI",
        repeat=True,
        setup=True,
    )
    flags.add_value("seed", "For generated inputs.", metavar="N", parse=integer(0), default=0, setup=True)
    flags.add_switch("strict", "Generate nothing: every input must be given.", setup=True)


@hookimpl
def lar_create_option(flags: Flags) -> Option:
    from lar_plugins.inputs.option import Inputs

    return Inputs()
