"""--check_all: one table of every check, which passes sound models and fails broken ones."""

import xml.etree.ElementTree as ET

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.onnx_model import OnnxModel

import lar

from support import errors, f32, load_json, parse, run, save

RANDOM = np.random.default_rng(0)
WEIGHTS = {"w": f32(RANDOM.normal(size=(4, 3)))}
SOUND = "g (float[batch,4] x) => (float[batch,3] y) { h = MatMul(x, w)  y = Tanh(h) }"
NAMES = {"checker", "range", "check_var_value", "compare_unoptimized", "check_cache"}
NAMES |= {"check_batch", "check_dims", "check_dispatch"}


def weighted(text=SOUND, **options):
    model = parse(text, **options)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in WEIGHTS.items()
    )
    return model


def verdicts(report):
    return {check["name"]: check["verdict"] for check in report["checks"]}


def having(report, verdict):
    return {name for name, found in verdicts(report).items() if found == verdict}


def reason(report, name):
    return next(check["reason"] for check in report["checks"] if check["name"] == name)


class Own(lar.Check):
    """A third party's check, which does whatever it is given."""

    name, title = "own", "Own"

    def __init__(self, act=lambda run: None):
        self.act, self.calls = act, 0

    def check(self, run, iteration):
        self.calls += 1
        self.act(run)

    def result(self, run):
        return lar.Result(self.name, self.title, "all is well")


class Offering:
    def __init__(self, *checks):
        self.checks = checks

    def lar_checks(self):
        return self.checks


def fail(run):
    run.add_finding(lar.Finding("own", "error", "it is wrong", details=["Try this."]))


def raising(error):
    def act(run):
        raise error

    return act


def test_a_sound_model_ends_with_one_table(cli):
    result = cli(save(weighted()), "--check_all", "--report", "r.json", "--export_junit", "j.xml")
    report = load_json("r.json")
    assert result.code == 0
    assert all(
        check.keys() == {"name", "verdict", "reason"} and check["reason"] for check in report["checks"]
    )
    assert having(report, "not_applicable") == {"check_cache", "check_dispatch"}
    assert having(report, "passed") == NAMES - {"check_cache", "check_dispatch"}
    headline, *table = result.out.split("\n\n")[1].splitlines()
    assert headline == "checks: 6 passed, 2 not applicable"
    assert {line.split()[0] for line in table if line[2] != " "} == NAMES
    assert len(result.out.splitlines()) <= 24 and max(map(len, table)) <= 100
    assert {case.get("name") for case in ET.parse("j.xml").iter("testcase")} == NAMES | {"run"}


def test_it_goes_on_after_a_failure_and_shows_the_gravest_finding_first(cli):
    text = """g (float[batch,4] x) => (float[batch,3] y, float[batch,4] z) <int64[1] rows = {0}> {
        sums = ReduceSum(x, rows)  mixed = Add(x, sums)  y = MatMul(mixed, w)
        zero = Sub(x, x)  [divide] z = Div(x, zero)
    }"""
    result = cli(save(weighted(text)), "--check_all", "--report", "r.json")
    report = load_json("r.json")
    assert result.code == 1
    assert having(report, "failed") == {"range", "check_batch"}
    assert verdicts(report)["checker"] == "passed"
    marks = ["checks: 2 FAILED", "range check failed", "check_batch check failed"]
    assert sorted(marks, key=result.out.index) == marks


@pytest.mark.parametrize(
    "text, name, fact",
    [
        (SOUND.replace("batch", "1"), "check_batch", "fixed"),
        (SOUND.replace("y = Tanh(h)", "r = RandomNormalLike(h)  y = Add(h, r)"), "check_var_value", "random"),
    ],
)
def test_a_fixed_batch_and_a_random_operator_are_facts(text, name, fact):
    report = run(weighted(text), check_all=True)
    assert report["exit_code"] == 0
    assert verdicts(report)[name] == "not_applicable" and fact in reason(report, name)


def test_outputs_beside_a_random_one_must_still_repeat():
    text = SOUND.replace("y) {", "y, float[batch,4] r) { r = RandomNormalLike(x) ")
    report = run(weighted(text), check_all=True)
    assert (report["exit_code"], verdicts(report)["check_var_value"]) == (0, "passed")
    assert (
        reason(report, "check_var_value")
        == "1 output compared in 2 repeats; a random operator makes r differ"
    )


def test_blank_outputs_pass_nothing_in_full():
    text = "g (float[batch,4] x) => (float[batch,4] y) <float far = {1e30}> { d = Sub(x, far)  y = Relu(d) }"
    report = run(text, check_all=True)
    assert report["exit_code"] == 0
    assert having(report, "partial") >= {"check_var_value", "compare_unoptimized", "check_batch"}


def test_a_check_that_is_named_runs_once_by_the_users_rules():
    report = run(weighted(), check_all=True, range=1e-3, check_var_value=3)
    assert [check["name"] for check in report["checks"]].count("range") == 1
    assert having(report, "failed") == {"range"}
    assert report["check_var_value"]["repeats"] == 3


def test_a_closed_model_gets_the_checks_that_need_no_graph():
    report = run(weighted(), check_all=True, lite=True)
    assert (report["exit_code"], verdicts(report)["checker"]) == (0, "passed")
    assert reason(report, "range") == "the model is run as a closed box"


def test_each_item_of_a_feed_is_checked():
    np.save("items.npy", f32([[1, 2, 3, 4], [4, 3, 2, 1], [1, -1, 1, 1]]))
    text = SOUND.replace("h = MatMul(x, w)", "root = Sqrt(x)  h = MatMul(root, w)")
    report = run(weighted(text), check_all=True, feed="x:items.npy")
    assert [(error["check"], error["item"]) for error in errors(report)] == [("range", 2)]


def test_a_third_partys_check_joins_and_rests_after_its_failure():
    np.save("items.npy", f32(RANDOM.normal(size=(4, 4))))
    own = Own(fail)
    report = run(weighted(), check_all=True, feed="x:items.npy", plugins=[Offering(own)])
    assert (report["exit_code"], own.calls) == (1, 1)
    assert report["checks"][-1] == {"name": "own", "verdict": "failed", "reason": "it is wrong"}
    assert report["range"]["coverage"]["items_checked"] == 4
    assert "checks" not in run(weighted(), plugins=[Offering(own)]) and own.calls == 1


@pytest.mark.parametrize(
    "error, verdict, words",
    [
        (lar.NotApplicable("it has no sound"), "not_applicable", "it has no sound"),
        (lar.EngineError("no kernel"), "partial", "the own check could not finish: no kernel"),
    ],
)
def test_a_check_that_cannot_go_on_never_passes_and_ends_no_other(error, verdict, words):
    report = run(weighted(), check_all=True, plugins=[Offering(Own(raising(error)))])
    assert report["checks"][-1] == {"name": "own", "verdict": verdict, "reason": words}
    assert (report["exit_code"], verdicts(report)["range"]) == (0, "passed")


def test_a_failure_without_a_result_has_its_row():
    class Plain:
        def lar_after_outspec(self, run):
            fail(run)

    report = run(weighted(), check_all=True, plugins=[Plain()])
    assert (report["exit_code"], having(report, "failed")) == (1, {"own"})


def test_a_failed_model_is_not_converted(tmp_path):
    flags = {"convert": "float16", "convert_output": "half.onnx"}
    report = run(weighted(), check_all=True, plugins=[Offering(Own(fail))], **flags)
    assert report["exit_code"] == 1 and not (tmp_path / "half.onnx").exists()


def test_a_model_that_the_engine_refuses_passes_nothing(cli):
    text = "g (float[n,1,4] x) => (float[n,4] y) { y = Squeeze<axes=[1]>(x) }"
    result = cli(save(text, opset=13), "--check_all", "--report", "r.json")
    report = load_json("r.json")
    assert result.code == 2 and "breaks ONNX's specification" in result.out
    assert having(report, "failed") == {"checker"} and not having(report, "passed")


def test_the_checker_fails_what_onnx_refuses_even_behind_a_formality():
    model = weighted()
    model.graph.name = ""
    model.graph.output[0].type.tensor_type.ClearField("shape")
    report = run(model, check_all=True)
    assert (report["exit_code"], verdicts(report)["checker"]) == (0, "passed")
    model.graph.node.reverse()
    (error,) = errors(run(model, check_all=True))
    assert error["check"] == "checker" and "topologically sorted" in error["message"]
    assert "Tanh" in error["message"] and "--repair" in error["details"][-1]
    OnnxModel(model).topological_sort()
    assert run(model, check_all=True).passed


def test_the_checker_takes_the_engines_own_operators_and_large_weights():
    model = parse("g (float[n,9000] x) => (float[n,9000] y) { y = SimplifiedLayerNormalization(x, gain) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(9000, np.float32), "gain"))
    report = run(model, check_all=True)
    assert report["exit_code"] == 0 and "SimplifiedLayerNormalization" in reason(report, "checker")


def test_a_wrong_declared_shape_is_a_warning():
    report = run(weighted(SOUND.replace("float[batch,3]", "float[batch,5]")), check_all=True)
    assert report["exit_code"] == 0
    assert any((one["check"], one["severity"]) == ("checker", "warning") for one in report["findings"])


def test_only_a_bare_run_says_what_to_try_next(cli):
    assert "--check_all" in cli(save()).out.splitlines()[-1]
    assert "--check_all" not in cli("model.onnx", "--iter", "2").out


def test_on_a_device_it_checks_the_dispatch_and_the_numbers(webgpu):
    report = run(weighted(), check_all=True, device="webgpu")
    assert report["exit_code"] == 0 and having(report, "passed") >= {"check_dispatch", "compare_cpu"}


def test_a_cluster_gives_the_same_verdicts_or_says_why_not(cluster):
    np.save("items.npy", f32(RANDOM.normal(size=(6, 4))))
    report = run(weighted(), check_all=True, feed="x:items.npy", scheduler=cluster)
    assert report["exit_code"] == 0
    assert having(report, "passed") >= {"range", "check_var_value", "compare_unoptimized"}
    assert "--scheduler" in reason(report, "check_dims")
