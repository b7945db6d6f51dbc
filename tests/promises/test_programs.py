"""The first promise: what was written against a release keeps working."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, save

pytestmark = pytest.mark.slow

SURFACE = [Path(__file__).with_name("surface.py"), ROOT / "examples/block.onnx"]
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(scope="module")
def surfaces(release, tmp_path_factory):
    offered = tmp_path_factory.mktemp("surface") / "offered.json"
    offered.write_text(release.python(*SURFACE), "utf-8")
    now = subprocess.check_output([sys.executable, "-P", *SURFACE, offered])
    return json.loads(offered.read_text("utf-8")), json.loads(now)


def takes_the_same_calls(then, now):
    """Each parameter keeps its name, its place and its default, and a new one has a default."""
    if then is None or now is None:
        return then is None
    old, new = ({name: (kind, default) for name, kind, default in each} for each in (then, now))
    places = [[name for name, kind, _ in each if kind in POSITIONAL] for each in (then, now)]
    added = [new[name] for name in new.keys() - old.keys()]
    return (
        places[1][: len(places[0])] == places[0]
        and all(name in new and new[name][0] == kind for name, (kind, _) in old.items())
        and all(default in (None, new[name][1]) for name, (_, default) in old.items())
        and all(default is not None or kind.startswith("VAR_") for kind, default in added)
    )


@pytest.mark.parametrize(("part", "least"), [("names", 700), ("run", 150)])
def test_every_name_member_parameter_and_hook_is_still_there(surfaces, part, least):
    then, now = (surface[part] for surface in surfaces)
    assert len(then) > least
    assert sorted(then.keys() - now.keys()) == []
    assert [path for path in then if not takes_the_same_calls(then[path], now[path])] == []


def test_every_flag_and_plugin_is_still_there(surfaces):
    then, now = surfaces
    assert (len(then["flags"]), len(then["plugins"])) >= (110, 35)
    assert {flag: now["flags"].get(flag) for flag in then["flags"]} == then["flags"]
    assert set(then["plugins"]) <= set(now["plugins"])


@pytest.mark.parametrize(
    "changed",
    [
        [["a", "POSITIONAL_OR_KEYWORD", None]],
        [["b", "POSITIONAL_OR_KEYWORD", "1"], ["a", "POSITIONAL_OR_KEYWORD", "1"]],
        [["a", "POSITIONAL_OR_KEYWORD", None], ["b", "KEYWORD_ONLY", "1"]],
        [["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "2"]],
        [
            ["a", "POSITIONAL_OR_KEYWORD", None],
            ["b", "POSITIONAL_OR_KEYWORD", "1"],
            ["c", "KEYWORD_ONLY", None],
        ],
    ],
)
def test_a_changed_signature_would_be_noticed(changed):
    released = [["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]]
    assert takes_the_same_calls(released, [*released, ["c", "KEYWORD_ONLY", "0"]])
    assert not takes_the_same_calls(released, changed)


@pytest.mark.parametrize("example", ["lar-dead-activations", "lar-litert"])
def test_its_example_plugins_pass_their_tests(release, example):
    source, site = release.tree / "examples" / example, Path("site").absolute()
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
