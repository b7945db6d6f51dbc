"""The flags that say how text, pictures and sound become tensors."""

from lar import Flags, Option, Run
from lar.flags import path
from lar.preprocessing.settings import Preprocessing
from lar.shared import keys


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "tokenizer",
        "A tokenizer.json, or its folder, in place of the one beside the model.",
        metavar="FILE",
        parse=path,
        setup=True,
    )


def lar_create_option(flags: Flags) -> Option:
    return Preprocess()


class Preprocess(Option):
    def lar_configure(self, run: Run) -> None:
        run.stash[keys.PREPROCESSING] = Preprocessing(run.model.path, tokenizer=run.flags["tokenizer"])
        if run.flags["tokenizer"]:
            run.protect(run.flags["tokenizer"])
