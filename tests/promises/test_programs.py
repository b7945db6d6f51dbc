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


RELEASED_PLUGIN = """
import dataclasses, json, sys
import numpy as np
import lar
from lar.graph import Sighting
from lar.profiles import Piece, Survey
from lar.testing import Tester

class Doubled(lar.Feed):
    def __init__(self, inner):
        self.inner, self.iterations, self.names = inner, inner.iterations, inner.names
    def inputs(self, iteration):
        return {name: 2 * value for name, value in self.inner.inputs(iteration).items()}
    def locate(self, iteration):
        return self.inner.locate(iteration)
    def identity(self):
        return {}

class Old(lar.Option):
    is_local = True
    def lar_create_option(self):
        return self
    def lar_before_load(self, run):
        run.goes_on = run.stops_gently = True
        run.conditions["rack"] = 7
    def lar_after_load(self, run):
        run.feed = Doubled(run.feed)
        run.guides["noise"] = lambda known: ((1, 2), None)
    def lar_before_outspec(self, run):
        self.walk = run.graph_model.walk([run.graph_model.graph.tensors["a"]])
        self.seen = []
    @lar.hookimpl(trylast=True)
    def lar_before_iteration(self, run, iteration):
        (fetched,) = self.walk.sightings(iteration)
        self.seen.append([isinstance(fetched, Sighting), fetched.value.round(4)])
        scene = lar.Scene(fetched.tensor, (), iteration, {})
        finding = lar.Finding("old", "error", "no", None, None, None, iteration.index, (), {}, scene)
        assert finding.scene is scene and dataclasses.replace(finding, scene=None).scene is None
        run.add_finding(finding)
    def lar_after_run(self, run):
        pace, nodes = run.pace, run.graph_model.graph.nodes
        run.report["old"] = [
            self.seen, run.forgetful, run.model.variant, sorted(run.carried), run.origins,
            [pace.crew, pace.stages, pace.period, pace.overlaps, bool(pace.profiler), pace.thorough().crew],
            [run.first_iteration, len(run.latencies_ns), len(run.warmup_latencies_ns), len(run.input_sets)],
            [(node.phase, node.serves and node.serves.name, node.stage) for node in nodes],
            sorted(run.identity), bool(run.refit),
        ]
        run.report["old_options"] = [(label, option.is_local) for label, option in run.options.items()]

class Loop:
    def lar_execute(self, run):
        run.pace.crew, run.pace.stages = "pipeline", 3
        for index in run.turns():
            iteration = run.begin_iteration(index)
            run.execute(iteration, run.warm_up(iteration.inputs))
            run.finish_iteration(iteration)
        return True

Tester.save("g (float[1,2] x, float[1,2] noise) => (float[1,2] y) { a = MatMul(x, w) b = Add(a, noise) y = Mul(b, v) }", w=[[1.0, 2.0], [3.0, 4.0]], v=[1.0, 2.0])
np.save("x.npy", np.float32([[1, 2], [3, 4], [5, 6]]) / 10)
flags = {"feed": "x:x.npy", "train": True, "pipeline": 2, "output_folder": sys.argv[1], "quiet": True}
report = lar.run("model.onnx", plugins=[Old()], **flags)
looped = lar.run("model.onnx", plugins=[Loop()], iter=3, quiet=True)["timing"]
pace = lar.Pace(5, 2, 1.5, 0, 0, "workers", 4, 2, None, 10, True)
print(json.dumps([
    report["old_options"], report["old"], report["exit_code"], report["findings"], report["environment"]["rack"], report["train"]["losses"],
    [looped["iterations"], looped["pipeline_stages"]],
    [pace.crew, pace.callers, pace.stages, pace.period, pace.is_thorough, pace.limits, lar.Pace().crew],
]))
"""


def test_a_plugin_on_the_old_names_gets_the_same_results(release):
    Path("old.py").write_text(RELEASED_PLUGIN)
    options, *now = json.loads(subprocess.check_output([sys.executable, "-P", "old.py", "now"]))
    released_options, *then = json.loads(release.python("old.py", "then"))
    assert now == then
    assert [
        option for option in options if option in released_options
    ] == released_options  # There may be more.


def test_bare_text_that_ends_like_a_newer_format_is_still_text(fed):
    model = save("g (string[1] name) => (string[1] y) { y = Identity(name) }")
    assert fed(model, input="name:speech.wav")["name"].tolist() == ["speech.wav"]
