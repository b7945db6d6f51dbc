"""The second promise: what a release stored opens whole."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import lar

from support import ROOT, errors, load_json, run, save

pytestmark = pytest.mark.slow

BLOCK = ROOT / "examples/block.onnx"
RECURRENT = """g (float[batch,2] x, float[batch,2] noise, float[batch,2] h, int64[batch] i) => (float[batch,2] y) {
    row = Gather(w, i)  a = MatMul(x, w)  b = Sum(a, noise, h, row)  y = Tanh(b) }"""
COUNTER = """
import lar, numpy as np
class Total(lar.Option):
    total = np.zeros(2)
    def lar_before_load(self, run):
        run.identity["--total"] = "of y"
    def lar_after_iteration(self, iteration):
        self.total = self.total + iteration.outputs["y"].sum(0)
    def lar_save_state(self):
        return {"total": self.total}
    def lar_restore_state(self, states):
        self.total = states["total"]
    def lar_after_run(self, run):
        run.report["total"] = self.total
def lar_create_option():
    return Total()
"""


def outputs(folder):
    return [{name: value.tobytes() for name, value in each.items()} for each in lar.read_outputs(folder)]


@pytest.mark.parametrize(
    ("flags", "sections"),
    [
        ("--state y:h --range 9 --compare unoptimized --check_var_value 1", ["range", "check_var_value"]),
        ("--feed x:x.npy --batch_size 2 --output_shape y:?,2", ["feed", "output_shape"]),
        ("--feed x:x.npy --train --accumulate 3 --learning_rate 0.1 --range inf", ["train", "range"]),
        ("--train --pipeline 2", ["train"]),
    ],
)
def test_a_checkpoint_resumes_to_the_same_outputs(release, cli, flags, sections):
    save(RECURRENT, w=[[0.5, -0.25], [0.125, 1.0]])
    np.save("x.npy", np.random.default_rng(0).normal(size=(18, 2)).astype(np.float32))
    Path("total.py").write_text(COUNTER)
    job = ["model.onnx", "--plugin", "total.py", "--seed", "7", "--multithread", "1", *flags.split()]
    release.lar(*job, "--iter", 9, "--output_folder", "unbroken", "--report", "unbroken.json")
    release.lar(*job, "--iter", 4, "--output_folder", "resumed")

    result = cli(*job, "--iter", 9, "--ckpt", "resumed", "--report", "resumed.json")
    assert (result.code, "warning" in result.err) == (0, False), result
    resumed, unbroken = load_json("resumed.json"), load_json("unbroken.json")
    assert (resumed["checkpoints"]["first_iteration"], len(outputs("resumed"))) == (4, 9)
    assert outputs("resumed") == outputs("unbroken")
    for key in ("total", *sections):
        assert_holds(resumed[key], unbroken[key])


@pytest.mark.parametrize("flags", ["", "--freeze words", "--accumulate 2 --batch_size 3"])
def test_training_on_generated_indices_resumes_with_the_same_steps(release, cli, flags):
    rng = np.random.default_rng(0)
    save(
        """g (int64[batch,5] ids, int64[batch,5] position_ids) => (float[batch,5,4] y) {
        a = Gather(words, ids)  b = Gather(places, position_ids)  y = Mul(a, b) }""",
        words=rng.random((50, 4), np.float32),
        places=rng.random((9, 4), np.float32),
    )
    result = assert_resumes(release, cli, "model.onnx", "--train", *flags.split())
    zeroed = "position_ids" if "--freeze" in flags else "ids, position_ids"
    assert f"the generated indices in {zeroed} are all 0" in result.err


def assert_resumes(release, cli, *job, first=2, last=4):
    release.lar(*job, "--iter", last, "--output_folder", "unbroken")
    release.lar(*job, "--iter", first, "--output_folder", "resumed")
    for end in range(first + 1, last + 1):  # Today's checkpoint of an old job is still an old job's.
        result = cli(*job, "--iter", end, "--ckpt", "resumed")
        assert result.code == 0, result
    assert outputs("resumed") == outputs("unbroken")
    assert cli(*job, "--iter", last, "--output_folder", "anew").code == 0
    assert outputs("anew") != outputs("unbroken"), "a new job goes by today's rules"
    return result


@pytest.mark.parametrize(
    "source",
    [
        "g (float[n,3,height,width] image) => (float[] y) { y = Neg(image) }",
        'g (float[5,2,2] x, int32[2] lengths) => (float[] y) { y = RNN<hidden_size=2>(x, w, w, "", lengths) }',
    ],
)
def test_generated_inputs_resume_on_the_values_that_they_began_with(release, cli, source):
    assert_resumes(release, cli, save(source, w=np.full((1, 2, 2), 0.5, np.float32)))


@pytest.mark.parametrize("feed", ["data", "years.csv", "gaps.csv"])
def test_a_feed_resumes_on_the_items_that_it_began_with(release, cli, feed):
    Path("data/2").mkdir(parents=True)
    for number, name in enumerate(("1", "2/1", "3", "4", "5", "6")):
        np.save(f"data/{name}.npy", np.full((1, 2), number, np.float32))
    Path("years.csv").write_text("2020,2021\n" + "".join(f"{n}.5,0.25\n" for n in range(5)))
    Path("gaps.csv").write_text("a,b\n1.5,2\n,\n3,4\n5,6\n7,8\n")
    if feed != "data" and not (release.tree / "docs/tables.md").exists():
        pytest.skip("this release reads no tables")
    assert_resumes(
        release, cli, save("g (float[n,2] x) => (float[n,2] y) { y = Neg(x) }"), "--feed", f"x:{feed}"
    )


def assert_holds(now, then, path=""):
    """All that a release wrote is there, with its value. Later releases may add keys."""
    if isinstance(then, dict):
        for key in then:
            assert_holds(now[key], then[key], f"{path}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for index, item in enumerate(then):
            assert_holds(now[index], item, f"{path}/{index}")
    else:
        assert now == then, path


def test_a_report_is_read_is_a_baseline_and_gives_a_page(release, cli):
    checks = "--range 1e4 --input_range 0,100 --compare unoptimized --disable_assert_throw --model_info"
    figures = "--benchmark --iter 20 --max_time 0.1 --profile p.json --get_static_mem_info plan"
    release.lar(BLOCK, *checks.split(), *figures.split(), "--report", "old.json")
    old = lar.read_report("old.json")
    assert old == load_json("old.json")

    new = run(BLOCK, baseline="old.json", max_regression="1e9%", iter=20, max_time=0.1)["baseline"]
    assert (new["median_ms"], new["differences"]) == (old["timing"]["median_ms"], {})
    assert len([each for each in new["operators"] if each["before_us"]]) == len(old["benchmark"]["operators"])

    release.lar("old.json", "--html", "then.html")
    assert cli("old.json", "--html", "now.html").code == 0
    then, now = (Path(name).read_text("utf-8") for name in ("then.html", "now.html"))
    assert headings(then) <= headings(now)
    assert all(words in now for words in (errors(old)[0]["message"], "MACs a run", "of memory at most"))


def headings(page):
    found = {part.partition(">")[2].partition("<")[0] for part in page.split("<h2")[1:]}
    assert {"Operators", "Range", "Latency", "Memory plan"} <= found
    return found


@pytest.mark.parametrize("flag", ["--bin_io_dump", "--bin_out_dump"])
def test_a_dump_gives_inputs_and_expected_values(release, flag):
    release.lar(BLOCK, "--seed", 3, flag, "dump")
    report = run(BLOCK, input="dump", expect="dump")
    stored = [entry for entry in load_json("dump/lar.json")["files"] if "input_" not in entry["file"]]
    assert (report["exit_code"], len(report["expect"]["tensors"])) == (0, len(stored))
    assert run(BLOCK, expect="dump", seed=3)["exit_code"] == 0, "the seed gives the same values"
    assert run(BLOCK, expect="dump", seed=4)["exit_code"] == 1
    assert run(BLOCK, **{flag[2:]: "dump"})["exit_code"] == 0, "lar knows the folder for its own"


def test_an_io_dump_is_written_as_it_was(release):
    release.lar(BLOCK, "--io_dump", "then.txt")
    run(BLOCK, io_dump="now.txt")
    assert Path("now.txt").read_bytes() == Path("then.txt").read_bytes()


def test_a_reproduction_still_shows_its_finding(release, cli):
    release.lar(BLOCK, "--range", "1e4", "--input_range", "0,100", "--repro", "case", "--report", "old.json")
    old = load_json("old.json")
    assert cli(*shlex.split(old["repro"]["command"])[1:], "--report", "new.json").code == 1
    assert errors(load_json("new.json"))[0]["value"] == errors(old)[0]["value"]


def test_flag_files_set_the_same_flags(release, cli):
    release.lar(BLOCK, "--fitting_output", "fitted.flags", "--max_time", 0.1, "--opt_level", "basic")
    for file in ("fitted.flags", *release.tree.glob("configs/*.flags")):
        release.lar(BLOCK, "--flagfile", file, "--report", "r.json")
        then = load_json("r.json")
        assert cli(BLOCK, "--flagfile", file, "--report", "r.json").code == 0
        assert load_json("r.json")["command"] == then["command"]
        assert_holds(load_json("r.json")["environment"], then["environment"] | {"lar": lar.__version__})
