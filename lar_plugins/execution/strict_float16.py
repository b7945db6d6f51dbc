"""--strict_float16: timed runs store each float16 tensor as float16, as those of checks do unasked."""

from lar import Finding, Flags, GraphModel, Model, Option, Run, hookimpl, text
from lar.flags import Trait
from lar.models.base import EngineModel


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "strict_float16",
        "On the CPU, round each float16 tensor as a device would, in timed runs too. Checks do so unasked.",
        setup=True,
        traits=Trait.NUMBERS | Trait.SPEED,
    )


def lar_create_option(flags: Flags) -> Option | None:
    if flags["strict_float16"]:
        return StrictFloat16Option()
    return Float16Gaps() if flags.has(Trait.JUDGES_VALUES) else None


class Float16Gaps(Option):
    """Names the float16 tensors that the CPU cannot be made to store, in the model and in its reference."""

    @hookimpl(tryfirst=True)
    def lar_after_outspec(self, run: Run) -> None:
        from lar.judging.keys import REFERENCE

        reference = run.stash[REFERENCE]
        for file in (*run.model.parts, *(reference.model.parts if reference else ())):
            if gap := _gap_in(file):
                run.add_finding(gap)


class StrictFloat16Option(Float16Gaps):
    flavours = ("mdl", "generation")

    def lar_configure(self, run: Run) -> None:
        run.engine.strict_float16 = True

    def lar_before_outspec(self, run: Run) -> None:
        if not run.engine.device.is_cpu:
            run.note(f"--strict_float16 applies to the CPU, and leaves {run.engine.device.name} as it is")


def _gap_in(file: Model) -> Finding | None:
    is_loaded = isinstance(file, EngineModel) and file.signature.outputs
    if not (is_loaded and file.engine.device.is_cpu and file.mentions_float16()):
        return None
    if not isinstance(file, GraphModel):
        message = f"{file.path} is closed, so its float16 tensors are judged as the CPU widens them"
        return Finding("data", "warning", message, details=[file.way_out], data={"gap": True})
    tensors = file.graph.tensors.values()
    if unknown := [tensor.label for tensor in tensors if tensor.type is None and tensor.consumers]:
        message = f"tensors of unknown type cannot be rounded to float16: {text.listing(unknown)}"
        return Finding("data", "warning", message, data={"gap": True})
    return None
