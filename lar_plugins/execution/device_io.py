"""--device_io and --graph_capture: timing a model whose tensors stay on the device."""

from lar import Flags, Need, Option, Run, UsageError
from lar.engine.providers import FACTS, facts_of
from lar.flags import Trait


def lar_add_flags(flags: Flags) -> None:
    flags.add_switch(
        "device_io",
        "Keep inputs, outputs and carried state on the device, so that the latency has no copies.",
        setup=True,
        traits=Trait.SPEED,
    )
    flags.add_switch(
        "graph_capture",
        "Have the device record a run's launches and replay them as one. It implies --device_io.",
        setup=True,
        traits=Trait.SPEED,
    )


def lar_create_option(flags: Flags) -> Option | None:
    return DeviceIo() if flags["device_io"] or flags["graph_capture"] else None


class DeviceIo(Option):
    flavours = ("mdl", "lite")
    executor_needs = (Need.ONE_SESSION,)

    def lar_configure(self, run: Run) -> None:
        run.engine.device_io, run.engine.graph_capture = True, run.flags["graph_capture"]
        self._flag = "--graph_capture" if run.engine.graph_capture else "--device_io"

    def lar_before_load(self, run: Run) -> None:
        device, need = run.engine.device, "capture_option" if run.engine.graph_capture else "memory"
        if not getattr(facts_of(device.provider), need):
            what = "that captures graphs" if run.engine.graph_capture else "whose memory onnxruntime can bind"
            able = [name for name, facts in FACTS.items() if getattr(facts, need)]
            raise UsageError(
                f"{self._flag} needs a device {what}, and {device.name} is none",
                f"Give --device one of {', '.join(able)}.",
            )
        if run.model.is_stepped:
            raise UsageError(f"{self._flag} excludes generation, which keeps its cache on the device anyway")
        if run.pace.rate:
            raise UsageError(f"{self._flag} leaves out a request's copies, so it excludes --rate")
        if run.pace.callers > 1:
            raise UsageError(f"{self._flag} binds one set of tensors, so it excludes several callers")
