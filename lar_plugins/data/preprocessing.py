"""The flags that say how text, tables, pictures and sound become tensors."""

import math
import re
from collections.abc import Callable

from lar import Flags, Option, Run, UsageError, text
from lar.flags import Trait, choice, integer, path, split_pairs
from lar.preprocessing.settings import PICTURE_FLAGS, SOUND_FLAGS, Preprocessing

_NEEDS = {
    **dict.fromkeys(PICTURE_FLAGS, "an image"),
    **dict.fromkeys(SOUND_FLAGS, "a recording"),
    "preprocessor": "an image or a recording",
}


def lar_add_flags(flags: Flags) -> None:
    def add(name: str, help: str, metavar: str, parse: Callable[[str], object] = str) -> None:
        flags.add_value(name, help, metavar=metavar, parse=parse, setup=True, traits=Trait.DATA)

    add("tokenizer", "A tokenizer.json, or its folder, in place of the one beside the model.", "FILE", path)
    add(
        "preprocessor",
        "A preprocessor_config.json, timm's config.json or their folder, in place of the one beside the "
        "model. With none, no file counts.",
        "FILE",
    )
    add(
        "mean",
        "Subtract this from an image: one value, or one for each channel in the order that the model takes.",
        "A,B,C",
        _per_channel(-math.inf),
    )
    add("std", "Divide an image by this, after --mean.", "A,B,C", _per_channel(0))
    flags.add_switch("bgr", "Give an image's colours as blue, green, red.", setup=True, traits=Trait.DATA)
    add(
        "resize",
        "Scale an image's shorter side to this, and crop its centre to the input.",
        "N",
        integer(1, 2**14),
    )
    filters = choice("nearest", "bilinear", "bicubic", "lanczos")
    add("interpolation", "For resizing images: nearest, bilinear, bicubic or lanczos.", "FILTER", filters)
    add(
        "sample_rate",
        "The rate that the model takes. Recordings are resampled to it.",
        "HZ",
        integer(1000, 768_000),
    )
    # These two serve --expect too, so they do not say that the user gives inputs.
    flags.add_value(
        "columns",
        "The columns of a table that an input or an output takes, by their names or by numbers like 2-5.",
        metavar="NAME:A,B",
        repeat=True,
        setup=True,
    )
    flags.add_value(
        "decimal",
        "The decimal mark of a table that leaves it open: point or comma.",
        metavar="MARK",
        parse=choice("point", "comma"),
        setup=True,
    )


def lar_create_option(flags: Flags) -> Option:
    return Preprocess()


class Preprocess(Option):
    def lar_configure(self, run: Run) -> None:
        flags, config = run.flags, run.flags["preprocessor"]
        run.inputs.preprocessing = Preprocessing(
            run.model.path,
            tokenizer=flags["tokenizer"],
            config=None if config in (None, "none") else path(config),
            flags={name: flags[name] for name in _NEEDS if flags[name]},
            columns=flags["columns"],
            decimal={"point": ".", "comma": ","}.get(flags["decimal"]),
            version=lambda: run.inputs.version,
        )
        if flags["tokenizer"]:
            run.protect(flags["tokenizer"])

    def lar_after_outspec(self, run: Run) -> None:
        """Refuse a flag that no file has used.

        All files have been opened by now, and a flag that met none would mislead the user.
        """
        preprocessing = run.inputs.preprocessing
        for name, value in preprocessing.flags.items():
            if name not in preprocessing.used_flags and value != "none":
                raise UsageError(f"--{name} does nothing without {_NEEDS[name]} in --input or --feed")
        if run.flags["columns"]:
            _check_columns(run, preprocessing.used_flags)


def _check_columns(run: Run, used: set[str]) -> None:
    signature = run.model.signature
    tabled = [flag.removeprefix("columns ") for flag in used if flag.startswith("columns ")]
    inputs = list(signature.settable)
    known = [*inputs, *(port.name for port in signature.outputs), *tabled]
    for name, value in split_pairs(run.flags["columns"], known):
        if name is None and ":" in str(value):
            name = str(value).partition(":")[0]
        if name is not None and name not in known:
            raise UsageError(
                f"--columns: the model has no input or output {name!r}", *text.suggestion(name, known)
            )
        if name is None and not set(tabled) & set(inputs):
            raise UsageError(f"--columns {value}: no input takes them", "Give a table, and write NAME:A,B.")
        if name is not None and name not in tabled:
            if name in inputs:
                raise UsageError(f"--columns does nothing for {name}, which no table gives")
            # It is no error, as the runs of a sweep may go without --expect.
            run.note(f"--columns: no table has values for {name}")


def _per_channel(above: float) -> Callable[[str], tuple[float, ...]]:
    def parse(words: str) -> tuple[float, ...]:
        try:
            values = tuple(map(float, re.split(r"\s*,\s*|\s+", words.strip("[]() "))))
        except ValueError:
            values = ()
        if len(values) not in (1, 3, 4) or not all(above < value < math.inf for value in values):
            numbers = "numbers above 0" if above == 0 else "numbers"
            raise ValueError(f"expected 1, 3 or 4 {numbers} with decimal points, like 0.485,0.456,0.406")
        return values

    return parse
