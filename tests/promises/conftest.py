"""What each release stored, and the source of the last one."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import ROOT

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.tar.xz"))
LAST_RELEASE = "ef1959e"


@pytest.fixture(scope="session", params=ARCHIVES, ids=lambda archive: archive.name.partition(".")[0])
def archive(request):
    return request.param


@pytest.fixture
def unpack(archive, in_empty_folder, monkeypatch):
    """Return a function that unpacks one of store.py's cases, and moves into its folder."""

    def unpack_case(case):
        with tarfile.open(archive) as stored:
            files = [member for member in stored if member.name.partition("/")[0] == case]
            if not files:
                pytest.skip(f"this release has no case {case}")
            stored.extractall(members=files, filter="data")
        monkeypatch.chdir(case)

    return unpack_case


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    """The folder of the last release's files."""
    done = subprocess.run(["git", "-C", ROOT, "archive", LAST_RELEASE], capture_output=True)
    if done.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs a clone that has {LAST_RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder
