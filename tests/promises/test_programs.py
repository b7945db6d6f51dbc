"""The first promise: what was written against a release keeps working."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import save


@pytest.mark.slow
@pytest.mark.parametrize("example", ["lar-dead-activations", "lar-litert"])
def test_its_example_plugins_pass_their_tests(released_source, example):
    source, site = released_source / "examples" / example, Path("site").absolute()
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", site, source], check=True)
    done = subprocess.run(
        [sys.executable, "-P", "-m", "pytest", "-p", "no:cacheprovider", source],
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        encoding="utf-8",
    )
    assert (done.returncode, " passed" in done.stdout, "skipped" in done.stdout) == (0, True, False), (
        done.stdout
    )


def test_bare_text_that_ends_like_a_newer_format_is_still_text(fed):
    model = save("g (string[1] name) => (string[1] y) { y = Identity(name) }")
    assert fed(model, input="name:speech.wav")["name"].tolist() == ["speech.wav"]
