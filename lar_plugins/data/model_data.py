"""--model_data_file: external weights that are not beside the model."""

from lar import Flags, Option, Run, UsageError
from lar.flags import path


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "model_data_file",
        "The file of the model's external weights, or their folder, if it is not beside the model.",
        metavar="PATH",
        parse=path,
        setup=True,
    )


def lar_create_option(flags: Flags) -> Option | None:
    return ModelData() if flags["model_data_file"] else None


class ModelData(Option):
    flavours = ("mdl", "lite")

    def lar_configure(self, run: Run) -> None:
        place = run.flags["model_data_file"]
        if not place.exists():
            raise UsageError(f"--model_data_file: no such file: {place}")
        run.protect(place)
        run.model.supplements.data_path = place

    def lar_after_load(self, run: Run) -> None:
        if not run.model.supplements.data_path:  # The run has moved on to a model with weights of its own.
            run.flags._withdraw("model_data_file")
        elif not run.model.data_files():
            raise UsageError(f"--model_data_file: {run.model.path} has all its weights inside")
