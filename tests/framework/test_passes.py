"""Every use of MODEL carries a rewrite, and another file stays as it is."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from speeding import Clinic

import lar
from lar.comparison.models import ModelComparison
from lar.graph import Pass
from lar.tensors import DTYPES, Port

from support import errors, f32, load_json, run, save, warnings

MODEL = "g (float[n,1] x) => (float[n,1] y) { [scale] a = Mul(x, w) [grow] y = Exp(a) }"
PLUGIN = """
import lar, onnx
from lar.graph import Pass

def lar_add_flags(flags):
    flags.add_value("boost", "Multiply the weight.", parse=float)

def boost(model, factor):
    (w,) = [weight for weight in model.graph.initializer if weight.name == "w"]
    w.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(w) * factor, "w"))

class Boost(Pass):
    name = "boost"
    def __init__(self, factor):
        self.factor = factor
    def rewrite(self, model):
        boost(model, self.factor)
"""
EDIT = """(run):
    if run.flags["boost"]:
        with run.graph_model.edit() as model:
            boost(model, run.flags["boost"])
"""
WAYS = {
    "a pass": 'def lar_rewrite(run):\n    if run.flags["boost"]: run.graph_model.apply(Boost(run.flags["boost"]))',
    "an early edit": "@lar.hookimpl(tryfirst=True)\ndef lar_before_outspec" + EDIT,
    "a late edit": "def lar_before_outspec" + EDIT,
}
BOOSTED = {"plugin": "booster.py", "boost": 3}


@pytest.fixture(params=WAYS)
def way(request):
    save(MODEL, w=[[2.0]])
    shutil.copy("model.onnx", "other.onnx")
    Path("booster.py").write_text(PLUGIN + WAYS[request.param])
    return request.param


@pytest.fixture
def sessions(monkeypatch):
    """What each session that lar times gives for x = 1, as plain onnxruntime has it."""
    seen, open_session = [], lar.Engine.open

    def spy(engine, source, **options):
        if not options:
            plain = onnxruntime.InferenceSession(source.model)
            seen.append(round(float(np.log(plain.run(None, {"x": f32([[1]])})[0].item()))))
        return open_session(engine, source, **options)

    monkeypatch.setattr(lar.Engine, "open", spy)
    return seen


def test_a_reference_carries_it_unless_it_is_another_file(way):
    for reference in ("unoptimized", "cpu", Path("model.onnx").absolute()):
        assert errors(run("model.onnx", compare=reference, **BOOSTED)) == []
    finding = errors(run("model.onnx", compare="other.onnx", input="[[1]]", **BOOSTED))[0]
    assert (finding["tensor"], finding["expected"], finding["actual"]) == ("a", 2, 6)


def test_every_session_that_is_timed_carries_it(way, sessions):
    report = run("model.onnx", sweep="n=2,3", fitting=True, max_time=0.3, plugins=[Clinic([], {})], **BOOSTED)
    assert (set(sessions), len(sessions) > 4) == ({6}, True)
    assert report["model"]["passes"] == ["boost" if way == "a pass" else "plugin booster"]

    sessions.clear()
    run("model.onnx", versus="other.onnx", **BOOSTED)
    assert sessions == [6, 6, 2]


def test_a_resumed_job_cannot_mix_two_models(way):
    run("model.onnx", output_folder="out", iter=2, **BOOSTED)
    for flags in ({}, BOOSTED | {"boost": 4}):
        with pytest.raises(lar.UsageError, match="a change in the model's rewrites"):
            run("model.onnx", ckpt="out", iter=4, **flags)
    assert run("other.onnx", ckpt="out", iter=4, **BOOSTED)["checkpoints"]["first_iteration"] == 2


def test_a_baseline_of_another_rewrite_is_pointed_out(way):
    run("model.onnx", report="before.json", iter=8)
    report = run("model.onnx", baseline="before.json", max_regression="1e9%", max_time=0.01, **BOOSTED)
    assert list(report["baseline"]["differences"]) == ["rewrites"]


def test_a_case_holds_it_once(way, cli):
    report = run("model.onnx", input="[[20]]", range=100, repro="case", **BOOSTED)
    assert report["repro"]["command"] == "lar case --range 100 --plugin booster.py --boost 3"
    result = cli(*shlex.split(report["repro"]["command"])[1:], "--report", "r.json")
    assert (result.code, errors(load_json("r.json"))[0]["value"]) == (1, 120)
    assert "already holds the rewrite" in result.err


def test_a_case_that_the_rewrite_cannot_take_goes_without_the_plugin(way, cli):
    """The case is the Exp alone, and has no weight to boost."""
    command = run("model.onnx", input="[[1]]", range=100, repro="case", **BOOSTED)["repro"]["command"]
    assert ("--plugin" in command, cli(*shlex.split(command)[1:]).code) == (way == "a pass", 1)


def test_workers_carry_it(way, cluster):
    np.save("x.npy", f32([[[0]], [[1]]]))
    run("model.onnx", feed="x.npy", scheduler=cluster, output_folder="out", **BOOSTED)
    assert [round(float(np.log(each["y"].item()))) for each in lar.read_outputs("out")] == [0, 6]


def test_a_rewrite_that_differs_on_a_worker_is_refused(cluster):
    np.save("x.npy", f32([[[0]], [[1]]]))
    Path("booster.py").write_text(
        PLUGIN + "import os\ndef lar_rewrite(run): run.graph_model.apply(Boost(os.getpid()))"
    )
    with pytest.raises(lar.UsageError, match="has to give the same graph"):
        run(save(MODEL, w=[[2.0]]), feed="x.npy", scheduler=cluster, plugin="booster.py")


CHECK = """
import lar
def lar_add_flags(flags):
    flags.add_value("dislike", "Fail at this tensor.")
    flags.add_output("diary", "Write a file.")
def lar_before_iteration(run, iteration):
    if "x" in iteration.inputs:
        iteration.inputs["x"] = iteration.inputs["x"] * 10
def lar_check_inputs(run, iteration):
    if name := run.flags["dislike"]:
        case = lar.ReproCase(run.graph_model.graph.tensors[name], (), iteration, {"dislike": name})
        run.add_finding(lar.Finding("dislike", "error", "no", name, repro_case=case))
"""


def test_a_case_of_a_plugins_own_check(cli):
    save(MODEL, w=[[2.0]])
    Path("critic.py").write_text(CHECK)
    for given in ({"plugin": "critic.py"}, {"plugins": ["critic.py"]}):
        section = run("model.onnx", dislike="y", diary="d.txt", repro="case", **given)["repro"]
        assert section["command"] == "lar case --dislike y --plugin critic.py"
    assert cli(*shlex.split(section["command"])[1:]).code == 1

    # The plugin would multiply the case's input a second time.
    section = run("model.onnx", plugin="critic.py", input="[[6]]", range=100, repro="case")["repro"]
    assert section["command"] == "lar case --range 100"


def test_a_plugin_object_joins_a_case_only_if_it_has_to():
    save(MODEL, w=[[2.0]])
    exec(CHECK, members := {})
    critic = type(
        "Critic", (), {name: staticmethod(members[name]) for name in members if name.startswith("lar_")}
    )()
    assert (
        "plugin_objects"
        not in run("model.onnx", plugins=[critic], range=1.5, repro="a", input="[[0.1]]")["repro"]
    )
    assert "Critic" in run("model.onnx", plugins=[critic], dislike="y", repro="b")["repro"]["plugin_objects"]


class ExpAsPow(Pass):
    name = "exp as pow"

    def __init__(self, base):
        self.base = base

    def rewrite(self, model):
        model.graph.node[1].CopyFrom(onnx.helper.make_node("Pow", ["base", "a"], ["y"], "power"))
        model.graph.initializer.append(onnx.numpy_helper.from_array(f32(self.base), "base"))
        return {"power": "grow"}


class Rewriter:
    def lar_rewrite(self, run):
        run.graph_model.apply(ExpAsPow(10))


def test_an_added_node_goes_by_the_name_of_the_one_it_stands_for():
    report = run(save(MODEL, w=[[2.0]]), plugins=[Rewriter()], input="[[2]]", range=100, profile="p.json")
    assert (errors(report)[0]["node"], errors(report)[0]["op_type"]) == ("grow", "Pow")
    assert {entry["main_node"] for entry in report["profile"]["operators"]} == {"scale", "grow"}


def test_a_trained_model_is_saved_with_it():
    flags = {"train": True, "input": "x:[[0.5]];label:[[9]]", "learning_rate": 0.001, "freeze": "base"}
    run(save(MODEL, w=[[2.0]]), plugins=[Rewriter()], save_model="trained.onnx", **flags)
    weight = 2 - 0.001 * 2 * (10 - 9) * 10 * np.log(10) * 0.5
    (y,) = onnxruntime.InferenceSession("trained.onnx").run(None, {"x": f32([[1]])})
    np.testing.assert_allclose(y, 10**weight, rtol=1e-5)


def test_a_rewrite_of_the_training_step_is_not_saved_in_silence():
    class Late:
        def lar_before_outspec(self, run):
            with run.graph_model.edit() as model:
                model.doc_string = "changed"

    report = run(save(MODEL, w=[[2.0]]), plugins=[Late()], train=True, save_model="trained.onnx")
    assert "the saved model lacks what plugin Late did" in warnings(report)[0]["message"]


def test_a_variant_is_run_compared_and_saved_without_touching_the_model():
    weights = np.random.default_rng(0).normal(size=(1, 20_000)).astype(np.float32)

    class Experiment:
        def lar_after_run(self, run):
            inputs, self.differing = run.inputs.sets[0], []
            for base in (np.e, 3):
                variant = run.graph_model.derive(ExpAsPow(base))
                reference = lar.ReferenceModel(run, variant, run.engine, "the variant")
                reference.load()
                comparison = ModelComparison(run.graph_model, reference, run.tolerance)
                failures = comparison.compare(lar.Iteration(0, inputs), run.console, keep=False)
                self.differing.append([tensor.name for tensor in failures])
            variant.save(Path("out/variant.onnx"), Path("out/variant.data"))

    Path("out").mkdir()
    model = save(MODEL.replace("(float[n,1] y)", "(y)"), w=weights)
    report = run(model, plugins=[experiment := Experiment()])
    assert (experiment.differing, "passes" in report["model"]) == ([[], ["y"]], False)
    Path(model).unlink()
    (y,) = onnxruntime.InferenceSession("out/variant.onnx").run(None, {"x": f32([[1]])})
    np.testing.assert_allclose(y, 3**weights, rtol=1e-5)


@pytest.mark.parametrize(("factor", "first"), [(2, []), (3, ["a"])])
def test_a_reference_needs_no_graph_to_show_inner_tensors(factor, first):
    class Formula(lar.Model):
        flavour = "formula"

        def read(self):
            return lar.Signature(*([Port(name, DTYPES["float32"], None)] for name in "xy"))

        def inference(self):
            return lambda inputs: [np.exp(2 * inputs["x"])]

        def tensor_names(self):
            return ["a"]

        def named_tensors(self, inputs):
            return {"a": factor * inputs["x"]}

    class Opener:
        def lar_open_model(self, path):
            return Formula(path) if path.suffix == ".txt" else None

    Path("formula.txt").touch()
    report = run(save(MODEL, w=[[2.0]]), plugins=[Opener()], compare="formula.txt")
    assert ([finding["tensor"] for finding in report["findings"]], len(report["compare"]["tensors"])) == (
        first,
        2,
    )
