"""`lar.run` as a notebook and a test use it."""

import copy
import itertools
import json
import pickle
import subprocess
import sys
import tempfile
from configparser import ConfigParser
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import lar
from lar.api import keywords, scratch
from lar.flags.arguments import Arguments
from lar.runner.runner import Runner
from lar.testing import tiny_model

from support import ROOT, load_json

DOUBLE = tiny_model("g (float[n, m] x) => (float[n, m] y) { [twice] y = Add(x, x) }")
SQUARE = tiny_model("g (float[n, m] x) => (float[n, m] y) { [square] y = Mul(x, x) }")
SUM = tiny_model("g (float[n, m] a, float[n, m] b) => (float[n, m] y) { y = Add(a, b) }")
ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
RAGGED = [np.full((1, size), size, np.float32) for size in (2, 5, 3)]


@pytest.fixture(autouse=True)
def leaves_no_scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not list(folder.iterdir())


@pytest.fixture
def seen(iterations):
    """Run lar, and return what each iteration was given for an input."""
    return lambda model, name="x", **flags: [
        one.inputs[name].tolist() for one in iterations(model, **{"iter": None, **flags})
    ]


@pytest.fixture(scope="module")
def failed():
    return lar.run(DOUBLE, input=ROWS, range=20, quiet=True)


@pytest.mark.parametrize("give", [lambda proto: proto, onnx.ModelProto.SerializeToString])
def test_a_model_and_its_reference_in_memory(give):
    assert lar.run(give(DOUBLE), compare=give(DOUBLE), input=ROWS, iter=1).passed
    assert lar.run(give(DOUBLE), compare=give(SQUARE), input=ROWS, iter=1).findings[0].tensor == "y"


def test_the_bytes_of_an_ort_file():
    lar.run(DOUBLE, model_dump="m.ort", iter=1)
    assert lar.run(Path("m.ort").read_bytes(), input=ROWS, expect=2 * ROWS, iter=1).passed


def test_no_scratch_folder_is_shown(capfd):
    files = {"report": "r.json", "html": "r.html", "export_markdown": "r.md"}
    report = lar.run(DOUBLE, compare=SQUARE, input=ROWS, iter=1, **files)
    assert report["model"]["path"] == "model_in_memory.onnx" and report == load_json("r.json")
    with pytest.raises(lar.ModelError, match=r"^compare_in_memory\.onnx is not an ONNX") as caught:
        lar.run(DOUBLE, compare=b"no model", report="r.json")
    assert load_json("r.json")["exit_code"] == 2
    written = [Path(name).read_text("utf-8") for name in files.values()]
    assert tempfile.tempdir not in "".join([*capfd.readouterr(), *written, repr(caught.value)])


def test_external_data_has_to_be_loaded_or_named():
    model = tiny_model("g (float[4, 3] x) => (float[4, 3] y) { y = Add(x, w) }", w=ROWS)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    bare, job = onnx.load("m.onnx", load_external_data=False), {"input": ROWS, "expect": 2 * ROWS, "iter": 1}
    with pytest.raises(lar.ModelError, match=r"(?s)keeps weights in w\.bin.*Give model as a path"):
        lar.run(bare, **job)
    assert lar.run(bare, model_data_file="w.bin", **job).passed and lar.run(onnx.load("m.onnx"), **job).passed


def test_a_proto_that_is_too_large(monkeypatch):
    monkeypatch.setattr(scratch, "MAX_BYTES", 10)
    with pytest.raises(lar.ModelError, match="save_as_external_data"):
        lar.run(DOUBLE)


@pytest.mark.parametrize("flag", ["input", "feed"])
@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("is_named", [True, False])
def test_items_of_different_shapes(seen, flag, container, is_named):
    def given(name, arrays):
        return container([{name: array} if is_named else array for array in arrays])

    assert seen(DOUBLE, iter=3, **{flag: given("x", RAGGED)}) == [array.tolist() for array in RAGGED]
    for last, passed in ((2, True), (3, False)):
        expect = given("y", [2 * RAGGED[0], 2 * RAGGED[1], last * RAGGED[2]])
        assert lar.run(DOUBLE, expect=expect, **{flag: given("x", RAGGED)}).passed is passed


def test_a_feed_in_each_form(seen):
    for feed in (ROWS, list(ROWS), ROWS.tolist(), {"x": ROWS}, [{"x": ROWS}], {"x": iter(ROWS)}):
        assert seen(DOUBLE, feed=feed, batch_size=3) == [ROWS[:3].tolist(), ROWS[3:].tolist()]
    assert seen(DOUBLE, feed={"x": RAGGED}) == [array.tolist() for array in RAGGED]
    assert lar.run(DOUBLE, feed=iter(ROWS), expect=iter(2 * ROWS), batch_size=3).passed


def test_dicts_that_share_no_name_add_up():
    for flag in ("input", "feed"):
        assert lar.run(SUM, expect=3 * ROWS, **{flag: [{"a": ROWS}, {"b": 2 * ROWS}]}).passed


@pytest.mark.parametrize("flag", ["input", "feed"])
def test_values_that_no_npy_file_holds(iterations, flag):
    model = tiny_model(
        "g (seq(float[n]) s, string[1] t, bfloat16[1] h) => (float[m] y, string[1] u, float[1] f) "
        "{ y = ConcatFromSequence<axis = 0>(s)  u = Identity(t)  f = Cast<to = 1>(h) }"
    )
    items = [
        {
            "s": [ROWS[0], ROWS[1, :n]],
            "t": np.array([word], object),
            "h": np.array([n / 4], ml_dtypes.bfloat16),
        }
        for n, word in ((1, "naïve\0"), (2, "x.npy"))
    ]
    got = [
        [one.outputs[name].tolist() for name in "yuf"] for one in iterations(model, iter=2, **{flag: items})
    ]
    assert got == [[[0, 1, 2, 3], ["naïve\0"], [0.25]], [[0, 1, 2, 3, 4], ["x.npy"], [0.5]]]


def test_an_endless_generator_that_fills_one_buffer(seen, monkeypatch):
    def counting():
        buffer = np.zeros(1, np.float32)
        for buffer[0] in itertools.count():
            yield {"x": buffer}

    Path("two.flags").write_text("--iterations 2")
    assert seen(DOUBLE, feed=counting(), batch_size=2, flagfile="two.flags") == [[[0], [1]], [[2], [3]]]
    monkeypatch.setattr(keywords, "MAX_ITEMS", 100)
    with pytest.raises(lar.UsageError, match=r"(?s)feed goes on after 101 items.*Give iter"):
        lar.run(DOUBLE, feed=counting())


def test_what_a_generator_still_holds_is_not_passed():
    items = [{"x": np.float32([[value]])} for value in (1, 2, 1e9)]
    fed = lar.run(DOUBLE, feed=iter(items), range=100, iter=2, fail_on_skipped=True)
    assert (fed.passed, fed["range"]["coverage"]["complete"]) == (False, False)
    assert not lar.run(DOUBLE, input=iter(items), range=100, iter=2).passed


def test_a_job_on_items_in_memory_resumes_only_on_the_same():
    lar.run(DOUBLE, feed=RAGGED, iter=2, output_folder="out")
    with pytest.raises(lar.UsageError, match="the feed for x"):
        lar.run(DOUBLE, feed=[*RAGGED[:2], -RAGGED[2]], ckpt="out")
    lar.run(DOUBLE, feed=copy.deepcopy(RAGGED), ckpt="out")
    assert [one["y"].tolist() for one in lar.read_outputs("out")] == [(2 * x).tolist() for x in RAGGED]


def test_flags_as_given_repeat_the_run(seen):
    class Keeper:
        def lar_configure(self, run):
            self.flags = run.flags.as_given()

    lar.run(DOUBLE, feed=iter(RAGGED), plugins=[keeper := Keeper()])
    assert seen(DOUBLE, **pickle.loads(pickle.dumps(keeper.flags))) == [array.tolist() for array in RAGGED]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": 3}, "model takes a path, a ModelProto or bytes, not a value of type int"),
        ({"plugins": 3}, "plugins takes a list"),
        ({"html": True}, "html takes a path"),
        ({"compare": ROWS}, "compare takes text, a path, a ModelProto or bytes"),
        ({"prompt": {"a": "b"}}, "prompt takes text"),
        ({"text": {"x": ROWS}}, "text takes a path"),
        ({"input": {0: ROWS}}, "input takes names as its keys"),
        ({"input": [ROWS, None]}, "input takes paths, arrays"),
        ({"feed": DOUBLE}, "feed takes paths, arrays"),
        ({"feed": [{"x": ROWS}, {"x": ROWS[None]}]}, "the given item 1 holds float32 {1,4,3}"),
        ({"expect": iter([])}, "expect is empty"),
        ({"expect": []}, "expect is empty"),
        ({"expect": {}}, "expect is empty"),
    ],
)
def test_bad_keywords(flags, message):
    with pytest.raises(lar.UsageError) as caught:
        lar.run(**{"model": DOUBLE, **flags})
    assert message in caught.value.message


def test_every_keyword_refuses_a_strange_object():
    registry = (runner := Runner(Arguments())).flags
    runner.load_plugins()
    for flag in registry.declarations:
        with pytest.raises(lar.UsageError, match=f"^{flag.name} takes "):
            keywords.Keywords({flag.name: object()}, scratch.Scratch(), None).apply(registry)


def test_the_report_is_still_plain_data(failed):
    code = failed["exit_code"]
    assert (code, str(code), f"{code}", json.dumps(code)) == (1, "1", "1", "1")
    for twin in (pickle.loads(pickle.dumps(failed)), copy.deepcopy(failed)):
        assert type(twin) is lar.Report and twin == failed == json.loads(json.dumps(failed))
    assert type(dict(failed)["exit_code"]) is int
    Path("r.json").write_text(json.dumps(failed))
    assert repr(lar.read_report("r.json")) == repr(failed)


def test_a_failed_report(failed):
    (finding,) = failed.findings
    assert failed.passed is False and (finding.check, finding.node) == ("range", "twice")
    assert repr(failed).startswith("\n".join(finding.lines())) and "<table" in failed._repr_html_()
    with pytest.raises(lar.CheckError) as caught:
        failed.raise_if_failed()
    assert str(caught.value) == "\n".join(finding.lines())


def test_the_repr_is_the_summary(capfd):
    report = lar.run(DOUBLE, input=ROWS, check_var_value=2, iter=1)
    assert f"{report!r}\n" == capfd.readouterr().out
    assert report.raise_if_failed() is report and "passed" in [one.verdict for one in report.results]


def test_no_failure_passes_for_an_exit_code_of_0():
    class Silent:
        def lar_add_results(self, run):
            run.add_result(lar.Result("silent", "Silent", "too quiet", verdict=lar.Verdict.FAILED))

    kept_going = lar.run(DOUBLE, input=ROWS, range=20, disable_assert_throw=True, iter=1)
    assert kept_going["exit_code"] == 0 and not kept_going.passed
    assert not lar.run(DOUBLE, plugins=[Silent()], iter=1).passed


THEIR_TESTS = """
import sys
import lar

def test_nothing_heavy_is_imported():
    assert not {"numpy", "onnx", "onnxruntime", "absl"} & set(sys.modules)

def report(tester):
    return tester.run("g (float[1] x) => (float[1] y) { y = Neg(x) }", input="[1]", expect="[1]")

def test_passed(lar_tester):
    assert report(lar_tester).passed

def test_exit_code(lar_tester):
    assert report(lar_tester)["exit_code"] == 0
"""


def test_in_another_projects_pytest(monkeypatch):
    (setup := ConfigParser()).read(ROOT / "setup.cfg")
    Path("lar-0.dist-info").mkdir()
    Path("lar-0.dist-info/METADATA").write_text("Name: lar\nVersion: 0\n")
    Path("lar-0.dist-info/entry_points.txt").write_text(
        "[pytest11]" + setup["options.entry_points"]["pytest11"]
    )
    Path("test_theirs.py").write_text(THEIR_TESTS)
    Path("conftest.py").write_text('pytest_plugins = ["lar.testing"]')
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # The plugins of others may import numpy.
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "lar.testing",
        "-W",
        "error",
        "--tb=short",
        "--basetemp=t",
    ]
    out = subprocess.run(command, capture_output=True, text=True).stdout
    assert "plugins: lar-0" in out and "2 failed, 1 passed" in out
    assert "where False = expect check failed: y " in out and "assert 1 (expect check failed: y " in out


def test_names_are_imported_on_first_use():
    assert all(getattr(lar, name) for name in lar.__all__) and set(lar.__all__) <= set(dir(lar))
    assert lar.stats.__name__ == "lar.stats" and not hasattr(lar, "nothing")
