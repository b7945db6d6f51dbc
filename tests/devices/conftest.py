"""The tests in this folder run on each accelerator that the environment has."""

import os

import pytest

import lar
from lar.devices import device_fault, inventory
from lar.engine.providers import facts_of


def accelerators():
    """LAR_DEVICES names those that must be there, so that a broken set-up cannot pass by skipping."""
    if required := os.environ.get("LAR_DEVICES"):
        return required.split(",")
    engine = lar.Engine()
    firsts = (device for device in inventory(engine).devices if not (device.is_cpu or device.index))
    return [device.name for device in firsts if not device_fault(device, engine)]


@pytest.fixture(params=accelerators())
def device(request):
    return request.param


@pytest.fixture
def precise(device):
    """The flags for the device, with all of float32's bits."""
    shortcut = facts_of(device).shortcut
    options = [f"{key}={value}" for key, value in shortcut.options.items()] if shortcut else []
    return {"device": device, **({"provider_option": options} if options else {})}


def only(device, is_fit, what):
    if not is_fit:
        pytest.skip(f"{device} is not {what}")
    return device


@pytest.fixture
def compiler(device):
    return only(device, facts_of(device).compiles, "a provider that compiles")


@pytest.fixture
def with_memory(device):
    return only(device, facts_of(device).memory, "a device with memory of its own")


@pytest.fixture
def qnn(device):
    return only(device, device == "qnn", "QNN")
