import itertools
import json
import os
import shutil
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each process that a test starts compiles lar anew.

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

import lar

pytest_plugins = ["lar.testing"]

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
def no_built_in_remedies(monkeypatch):
    """Races choose among those, so with them the file that a test gets would depend on real timing."""
    monkeypatch.setattr("lar.remedies.catalogue.built_in", lambda goal: ())


@pytest.fixture
def cli(lar_tester):
    return lar_tester.command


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


@pytest.fixture
def webgpu():
    """A real second provider."""
    from support import require_webgpu  # Not before pytest has loaded lar.testing, to rewrite its asserts.

    require_webgpu()
    return "webgpu"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Its address. Its processes work in a folder of their own."""
    from support import start_cluster

    with start_cluster(tmp_path_factory.mktemp("cluster"), workers=2) as (address, _):
        yield address


@pytest.fixture(scope="session")
def made_once(tmp_path_factory, worker_id):
    """Have one of pytest's processes fill a folder for all. Return it, and the JSON that the maker gave."""
    base = tmp_path_factory.getbasetemp()

    def provide(name, make):
        folder = (base if worker_id == "master" else base.parent) / name
        with FileLock(f"{folder}.lock"):
            if not (stored := folder / "answers").exists():
                folder.mkdir()  # If the maker has failed once, the other tests fail here at once.
                stored.write_text(make(folder))
        return folder, json.loads(stored.read_text())

    return provide


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture
def show(browser):
    """Open a page. In the end, it must have made no request and no complaint."""
    pages, requests, complaints = [], [], []

    def open_page(path="page.html", width=1280, **settings):
        page = browser.new_page(viewport={"width": width, "height": 844}, **settings)
        pages.append(page)
        address = Path(path).resolve().as_uri()
        page.on("request", lambda request: request.url == address or requests.append(request.url))
        page.on("console", lambda m: m.type in ("error", "warning") and complaints.append(m.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(address)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert requests == complaints == []


@pytest.fixture(scope="session")
def custom_ops():
    """A real library of custom operators, in the domain ai.onnx.contrib.

    Drift is not random to lar, yet adds more with each call.
    """
    import onnxruntime_extensions as extensions

    calls = itertools.count()

    @extensions.onnx_op(op_type="Drift")
    def drift(x):
        return x + np.float32(next(calls) % 1000 / 1000)

    return extensions.get_library_path()
