"""Finding the device that a user names."""

from dataclasses import replace

from lar import text
from lar.engine import CPU, Device, Engine, advice
from lar.engine.devices import Inventory, take_inventory
from lar.engine.providers import short_name
from lar.errors import DeviceError

__all__ = ["Device", "device_fault", "find_device", "inventory"]

_SYNONYMS = {"directml": "dml", "trt": "tensorrt"} | dict.fromkeys(
    ("tensorrt_rtx", "tensorrt-rtx", "trt_rtx", "trt-rtx", "nv_tensorrt_rtx"), "nvtensorrtrtx"
)


def inventory(engine: Engine) -> Inventory:
    with engine.hushed():
        return take_inventory()


def find_device(spec: str, engine: Engine) -> Device:
    """Return the device for a provider's name with an optional `:ID`, an index in the inventory, or -1.

    -1 is the first that loads with the engine's settings.
    """
    word, colon, number = spec.strip().partition(":")
    name = _SYNONYMS.get(short_name(word), short_name(word))
    if (name, number or "0") == (CPU.name, "0"):
        return CPU
    devices, idle, known = inventory(engine)
    available = f"Available: {', '.join(device.name for device in devices)}. See --list_devices."
    if spec.strip() == "-1":
        return next(device for device in devices if device.is_cpu or not device_fault(device, engine))
    if word.isdecimal() and not colon:
        if len(word) > 9 or int(word) >= len(devices):
            raise DeviceError(f"there is no device number {word}", available)
        return devices[int(word)]
    if colon and not (number.isdecimal() and len(number) <= 9):
        raise DeviceError(f"{spec!r} is not a device", f"Write a name and a number, like {name}:0.")

    if own := [device for device in devices if short_name(device.provider) == name]:
        index = int(number or 0)
        if index < len(own):
            return own[index]
        if own[0].kind:
            raise DeviceError(
                f"there is no {name}:{index}: {name} has {text.count(len(own), 'device')}", available
            )
        return replace(own[0], index=index)  # The engine does not count them, so loading will tell.
    if name in idle:
        raise DeviceError(
            f"the device {name} is not available: {idle[name]}", advice.when_failing(name), available
        )
    names = {*map(short_name, known), *advice.NAMES, *(short_name(device.provider) for device in devices)}
    if name not in names:
        raise DeviceError(f"unknown device {word!r}", *text.suggestion(name, sorted(names)), available)
    raise DeviceError(f"the device {name} is not installed", advice.when_missing(name), available)


def device_fault(device: Device, engine: Engine) -> str | None:
    """Return why the device fails to load, or None if it loads."""
    try:
        replace(engine, device=device, provider_options={}).try_device()
    except DeviceError as error:
        return "; ".join(error.details[:1])
    return None
