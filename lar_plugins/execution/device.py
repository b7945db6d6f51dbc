"""--device and --list_devices: where the model runs."""

from collections.abc import Iterator

from lar import Alternative, Console, Engine, Finding, Flags, Option, Run, Tunable, text
from lar.devices import Device, device_fault, find_device, inventory
from lar.engine.advice import clash
from lar.engine.providers import facts_of
from lar.flags import Trait, setting


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "device",
        "cpu, cuda, webgpu or any provider's name, with an optional :ID; a number from --list_devices; "
        "or -1 for the best available.",
        metavar="NAME[:ID]",
        common=True,
        setup=True,
        traits=Trait.NUMBERS | Trait.SPEED,
    )
    flags.add_switch("list_devices", "Show the devices that the installed providers offer.")
    flags.add_value(
        "provider_option",
        "An option of the device's provider. May be repeated.",
        metavar="KEY=VALUE",
        parse=setting,
        repeat=True,
        setup=True,
        traits=Trait.NUMBERS | Trait.SPEED,
    )


def lar_answer(flags: Flags, console: Console) -> bool | None:
    if not flags["list_devices"]:
        return None
    engine = Engine(verbose=console.verbose)
    devices, idle, _ = inventory(engine)
    rows, faults = [("#", "--device", "provider", "hardware")], dict(idle)
    for number, device in enumerate(devices):
        hardware = f"{device.hardware} {device.kind}".strip()
        if fault := device_fault(device, engine):
            hardware, faults[device.name] = "fails to load", fault
        rows.append((str(number), device.name, device.provider, hardware))
    console.show(*text.table(rows, right=[0], indent=0), *(f"{name}: {why}" for name, why in faults.items()))
    if warning := clash():
        console.show(*warning)
    return True


def lar_create_option(flags: Flags) -> Option | None:
    return Placement() if flags["device"] or flags["provider_option"] else None


def lar_tunables() -> list[Tunable]:
    return [Tunable(["device"], alternatives=_other_devices)]


def _other_devices(run: Run) -> Iterator[Alternative]:
    if run.flags["device"] or run.flags["provider_option"]:
        return
    # One that only emulates an accelerator cannot win, and can take minutes to show it.
    for device in inventory(run.engine).devices:
        if device.is_cpu or _emulated(device):
            continue
        flag = ("device", device.name)
        yield Alternative([flag], {"device": device, "provider_options": {}}, rank=10)
        # With its shortcut, the device may be rejected for changing the outputs.
        if (shortcut := facts_of(device.provider).shortcut) and (options := dict(shortcut.options)):
            more = [("provider_option", f"{key}={value}") for key, value in options.items()]
            yield Alternative([flag, *more], {"device": device, "provider_options": options}, rank=10)


def _emulated(device: Device) -> str:
    return facts_of(device.provider).emulates if device.kind == "CPU" else ""


class Placement(Option):
    flavours = ("mdl", "lite")

    def lar_configure(self, run: Run) -> None:
        spec = run.flags["device"] or "cpu"
        run.engine.device = device = find_device(spec, run.engine)
        run.engine.provider_options = dict(run.flags["provider_option"])
        if run.flags["device"]:
            run.set_by["device"] = "--device"
        if spec.lstrip("-").isdecimal():
            run.note(f"--device {spec} is {device.name}")
        if hardware := _emulated(device):
            run.note(f"{device.name} runs on this machine's CPU, so its timings are not those of {hardware}")

    def lar_add_results(self, run: Run) -> None:
        if run.model.ignores_device:
            message = f"{run.engine.device.name} takes none of the model's nodes, so all of it ran on the CPU"
            details = ["--check_dispatch lists them.", *_why_none(run)]
            run.add_finding(Finding("device", "warning", message, details=details))


def _why_none(run: Run) -> list[str]:
    dims = (dim for port in run.model.signature.inputs for dim in port.shape or ())
    is_fixed = all(isinstance(dim, int) for dim in dims)
    if is_fixed or not facts_of(run.engine.device.provider).needs_fixed_shapes:
        return []
    return [
        "It takes only fixed shapes, and the model's inputs have free dimensions. To fix those, run:",
        "python -m onnxruntime.tools.make_dynamic_shape_fixed --dim_param NAME --dim_value N IN OUT",
    ]
