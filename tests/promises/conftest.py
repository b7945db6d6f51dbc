"""Each release, installed from its commit, as the oracle of what has to keep working."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import filelock
import pytest

from support import ROOT

RELEASES = ["c3e6162", "ef1959e"]


@dataclass
class Release:
    tree: Path
    site: Path
    is_latest: bool

    def python(self, *arguments, codes=(0,)):
        """Run Python with the release in place of the working copy, and return what it printed."""
        done = subprocess.run(
            [sys.executable, "-P", *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(self.site)},
            capture_output=True,
            encoding="utf-8",
            timeout=600,
        )
        assert done.returncode in codes, done.stderr
        return done.stdout

    def lar(self, *arguments):
        return self.python("-m", "lar", *arguments, codes=(0, 1))


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    commit = request.param
    git = ["git", "-C", ROOT]
    if subprocess.run([*git, "cat-file", "-e", commit], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs a clone that has the commit {commit}")

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"release-{commit}"
    installed = Release(folder / "tree", folder / "site", commit == RELEASES[-1])
    with filelock.FileLock(f"{folder}.lock"):
        if not installed.site.exists():
            subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, installed.tree], check=True)
            subprocess.run(["git", "-C", installed.tree, "checkout", "--quiet", commit], check=True)
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
            subprocess.run([*pip, installed.site, installed.tree], check=True)
    assert Path(installed.python("-c", "import lar; print(lar.__file__)").strip()).is_relative_to(folder)
    return installed
