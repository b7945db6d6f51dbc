"""--strict_float16: the CPU stores each float16 tensor as float16, as a device does."""

from lar import Finding, Flags, Option, Run, text
from lar.flags import Trait
from lar.models.stepped import graph_files


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "strict_float16",
        "On the CPU, round each float16 tensor as a device would. Without it, chains of them run in float32.",
        setup=True,
        traits=Trait.NUMBERS | Trait.SPEED,
    )


def lar_create_option(flags: Flags) -> Option | None:
    return StrictFloat16Option() if flags["strict_float16"] else None


class StrictFloat16Option(Option):
    flavours = ("mdl", "generation")

    def lar_configure(self, run: Run) -> None:
        run.engine.strict_float16 = True

    def lar_before_outspec(self, run: Run) -> None:
        if not run.engine.device.is_cpu:
            run.note(f"--strict_float16 applies to the CPU, and leaves {run.engine.device.name} as it is")
            return
        files = [file for file in graph_files(run.model) if file.mentions_float16()]
        tensors = (tensor for file in files for tensor in file.graph.tensors.values())
        if unknown := [tensor.label for tensor in tensors if tensor.type is None and tensor.consumers]:
            message = f"--strict_float16 cannot round tensors of unknown type: {text.listing(unknown)}"
            run.add_finding(Finding("float16", "warning", message, data={"gap": True}))
