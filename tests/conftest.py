import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
from hypothesis import HealthCheck, settings

import lar
from lar.cli import main

from support import Result

settings.register_profile(
    "lar",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("lar")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capfd):
    """Run the command in this process."""

    def run(*arguments):
        capfd.readouterr()
        return Result(main([str(argument) for argument in arguments]), *capfd.readouterr())

    return run


@pytest.fixture
def iterations():
    """Run lar, and return the iterations as a plugin saw them."""

    def run(model, **flags):
        seen = []

        class Spy:
            @lar.hookimpl
            def lar_after_iteration(self, iteration):
                seen.append(iteration)

        lar.run(model, plugins=[Spy()], **{"iter": 1, **flags})
        return seen

    return run


@pytest.fixture
def fed(iterations):
    """Run lar, and return the inputs of its first iteration."""
    return lambda model, **flags: iterations(model, **flags)[0].inputs
