"""The model's inputs: given by the user, or else generated."""

from collections.abc import Sequence
from functools import partial

from lar import Flags, Option, Tunable
from lar.flags import Trait, integer
from lar.tensors import Port


def lar_add_flags(flags: Flags) -> None:
    add = partial(flags.add_value, setup=True)
    add(
        "input",
        "Input data: .npy, .npz, .pb, .json, .bin, an image, a test_data_set folder or a literal like "
        "x:[1,2,3]. Join several with ; or repeat the flag. A sole input needs no name.",
        metavar="NAME:SOURCE",
        repeat=True,
        aliases=["input_file"],
        common=True,
        traits=Trait.DATA,
    )
    add("input_shape", "An input's shape, like x:1,3,8,8.", metavar="NAME:DIMS", repeat=True, common=True)
    add(
        "dim",
        "A named dimension, like batch=8 or total=past+seq.",
        metavar="NAME=N",
        repeat=True,
        common=True,
    )
    add("batch_size", "The batch dimension of every input.", metavar="N", parse=integer(1))
    add(
        "input_range",
        "The least and the greatest value to generate for an input, or to scale an image to.",
        metavar="NAME:LO,HI",
        repeat=True,
    )
    add(
        "seed",
        "The seed of the generated inputs.",
        metavar="N",
        parse=integer(0),
        default=0,
        traits=Trait.NUMBERS,
    )
    flags.add_switch("strict", "Generate nothing: every input must be given.", setup=True)


def lar_create_option(flags: Flags) -> Option:
    from lar_plugins.data.inputs.option import Inputs

    return Inputs()


def lar_tunables(flags: Flags, inputs: Sequence[Port]) -> list[Tunable]:
    from lar_plugins.data.inputs.shapes import dim_names

    def sized(name: str) -> Tunable:
        given = flags.as_given("dim").get("dim", ())
        return Tunable([name], lambda size: {"dim": [*given, {name: size}]}, counts_items=True)

    batch = Tunable(["batch", "batch_size"], lambda size: {"batch_size": size}, counts_items=True)
    return [*map(sized, dim_names(inputs)), batch]
