import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import lar

from support import (
    LAR,
    errors,
    f32,
    load_json,
    parse,
    run,
    save,
    save_ort,
    spawn_on_full_disk,
    warnings,
)

RNN = "g (float[4] x, float[4] h) => (float[4] y) { a = Add(h, x) y = Sin(a) }"
DATA = np.random.default_rng(0).normal(size=(25, 4)).astype(np.float32)
JOB = {"feed": "x:x.npy", "state": "y:h", "output_folder": "out", "ckpt_frequency": 10, "iter": None}
COMMAND = [
    "model.onnx",
    "--feed",
    "x:x.npy",
    "--state",
    "y:h",
    "--output_folder",
    "out",
    "--ckpt_frequency",
    "10",
]


@pytest.fixture(autouse=True)
def with_job(in_empty_folder):
    save(RNN)
    np.save("x.npy", DATA)


def unbroken(data=DATA):
    """By plain onnxruntime."""
    session, state = onnxruntime.InferenceSession("model.onnx"), np.zeros(4, np.float32)
    return [(state := session.run(None, {"x": x, "h": state})[0]).tobytes() for x in data]


def stored(folder="out"):
    return [outputs["y"].tobytes() for outputs in lar.read_outputs(folder)]


def checkpoints(folder="out"):
    return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())


def job(**flags):
    return run("model.onnx", **{**JOB, **flags})


@pytest.mark.parametrize("lite", [False, True])
def test_what_a_run_leaves(cli, lite):
    logged = cli(*COMMAND, *["--lite"] * lite).err
    assert re.search(r"iteration 24 \(25 of 25\): 0:\d\d:\d\d elapsed, 0:00:00 left", logged)
    assert (stored(), checkpoints()) == (unbroken(), [0, 10, 20, 24])
    facts = load_json("out/10/ckpt.json")
    assert (facts["schema"], facts["iteration"], facts["feed_position"], facts["generator"]) == (
        1,
        10,
        11,
        {"seed": 0},
    )
    assert (
        np.load("out/10/state.npz")["h"].tobytes()
        == f32(load_json("out/10/outputs.json")["y"]).tobytes()
        == unbroken()[10]
    )
    assert np.load("out/outputs/000000001-000000010.npz")["y"].tobytes() == b"".join(unbroken()[1:11])


def test_frequency_and_pruning():
    job(ckpt_frequency=4, ckpt_keep=2)
    assert (stored(), checkpoints()) == (unbroken(), [20, 24])
    assert run(save(path="other.onnx"), output_folder="long", iter=20_000)["checkpoints"]["frequency"] == 1000


def test_every_kind_of_output_comes_back():
    model = parse(
        """g (float[1,n] x) => (scalar, text, items, classes, "../odd", file, x) {
        scalar = ReduceSum<keepdims=0>(x) text = Cast<to=8>(x) file = Log(x) "../odd" = Neg(x) items = SequenceConstruct(x, x)
        two = Concat<axis=1>(x, x) pair = Slice(two, zero, end, one) classes = ai.onnx.ml.ZipMap<classlabels_int64s=[3,4]>(pair) }""",
        domains=["ai.onnx.ml"],
        zero=[0],
        end=[2],
        one=[1],
    )
    Path("data").mkdir()
    for number, values in enumerate(([1], [-1], [2, 3], [0])):
        np.save(f"data/{number}.npy", f32(values))
    seen = []

    class Spy:
        @lar.hookimpl
        def lar_after_iteration(self, iteration):
            seen.append(iteration.outputs)

    run(save(model, "all.onnx"), feed="data", iter=None, output_folder="all", plugins=[Spy()])
    assert repr(list(lar.read_outputs("all"))) == repr(seen)
    assert load_json("all/3/outputs.json")["file"] == [["-Infinity"]]

    run("g (float[2] x) => (y) { y = Cast<to=16>(x) }", input="x:[1,2]", output_folder="brain")
    (outputs,) = lar.read_outputs("brain")
    assert (outputs["y"].dtype, outputs["y"].tolist()) == (ml_dtypes.bfloat16, [1, 2])


@pytest.mark.parametrize("place", ["out", "out/10", "out/10/ckpt.json", "out/0/ckpt.json"])
@pytest.mark.parametrize("folder", ["out", None])
def test_resuming_gives_an_unbroken_run(place, folder):
    job(iter=17, range=100)
    report = job(ckpt=place, output_folder=folder, range=100)
    assert (stored(), report["findings"]) == (unbroken(), [])
    assert report["range"] == job(output_folder="whole", range=100)["range"]


def test_an_ort_file_resumes():
    flags = JOB | {"iter": 5}
    run(save_ort(RNN), **flags)
    run("model.ort", **JOB, ckpt="out")
    assert stored() == unbroken()


def test_a_branch_and_a_finished_run():
    job()
    job(ckpt="out/10", output_folder="branch")
    assert (stored("branch"), stored()) == (unbroken()[11:], unbroken())
    assert job(ckpt="out")["timing"]["iterations"] == 0
    assert stored() == unbroken()


def test_findings_and_a_plugins_state_outlive_the_process():
    class Counter:
        total = np.zeros(1)

        @lar.hookimpl
        def lar_after_iteration(self):
            self.total = self.total + 1

        @lar.hookimpl
        def lar_save_state(self):
            return {"counter": {"total": self.total, "odd": [float("inf"), None, {1: "a"}]}}

        @lar.hookimpl
        def lar_restore_state(self, states):
            self.total = states["counter"]["total"]
            assert states["counter"]["odd"] == [float("inf"), None, {1: "a"}]

    flags = {"range": 2.5, "disable_assert_throw": True}
    whole = job(output_folder="whole", **flags)
    job(iter=15, plugins=[Counter()], **flags)
    resumed = job(ckpt="out", plugins=[counter := Counter()], **flags)
    assert counter.total == 25
    assert errors(resumed) == errors(whole) != []


def test_a_check_that_was_off_says_what_it_covers():
    job(iter=5)
    for _ in range(2):
        assert "only from iteration 5" in warnings(job(ckpt="out", range=100))[0]["message"]


@pytest.mark.parametrize(
    ("state", "is_lost"), [({}, False), ([], False), (None, False), (0, True), (np.zeros(2), True)]
)
def test_only_a_state_that_holds_something_is_said_to_be_dropped(state, is_lost):
    class Saver(lar.Option):
        def lar_save_state(self):
            return {"saver": state}

    job(iter=5, plugins=[Saver()])
    assert ["what saver had" in each["message"] for each in warnings(job(ckpt="out"))] == (
        [True] if is_lost else []
    )


def test_a_finished_run_passes_no_new_gate(cli):
    job(report="r.json")
    cli(*COMMAND, "--ckpt", "out", "--range", 1).refused("--range", "no iteration is left")
    cli(*COMMAND, "--ckpt", "out", "--baseline", "r.json").refused("--baseline", "no iteration")


def test_random_operators_are_pointed_out():
    report = run("g (float[1] x) => (y) { y = RandomNormalLike(x) }", output_folder="out")
    assert "random operators" in warnings(report)[0]["message"]


def changed_feed():
    np.save("x.npy", DATA + np.eye(25, 4, -20, dtype=np.float32))


@pytest.mark.parametrize(
    ("change", "arguments", "words"),
    [
        (lambda: save(RNN.replace("Sin", "Cos")), "--ckpt out", ["a change in the model"]),
        (changed_feed, "--ckpt out", ["a change in the feed for x"]),
        (None, "--ckpt out --iter 3", ["past --iter 3"]),
        (None, "", ["holds the results", "--ckpt out"]),
        (None, "--ckpt nowhere", ["neither a checkpoint"]),
        (None, "--ckpt x.npy", ["not a checkpoint of lar's"]),
        (lambda: os.truncate("out/10/state.npz", 9), "--ckpt out/10", ["damaged", "state.npz"]),
        (lambda: os.truncate("out/10/ckpt.json", 99), "--ckpt out/10/ckpt.json", ["damaged"]),
        (lambda: edit('"iteration": 10', '"iteration": 9'), "--ckpt out/10", ["checksum"]),
        (lambda: edit('"schema": 1', '"schema": 2'), "--ckpt out/10", ["newer lar"]),
    ],
)
def test_refusals_lose_nothing(cli, change, arguments, words):
    job(iter=15)
    before = stored()
    if change:
        change()
    cli(*COMMAND, *arguments.split()).refused(*words)
    assert (stored(), checkpoints()) == (before, [0, 10, 14])


def edit(old, new):
    path = Path("out/10/ckpt.json")
    path.write_text(path.read_text().replace(old, new))


def test_other_inputs_are_refused_and_a_copied_job_is_not(cli, tmp_path, monkeypatch):
    run("model.onnx", output_folder="plain", iter=5)
    cli("model.onnx", "--ckpt", "plain", "--seed", 1).refused("the other inputs")
    job(iter=5)
    shutil.copytree(tmp_path, copy := tmp_path.with_name(f"{tmp_path.name}_copy"), copy_function=shutil.copy)
    monkeypatch.chdir(copy)
    job(ckpt="out")
    assert stored() == unbroken()


@pytest.mark.parametrize("victim", ["14/ckpt.json", "14/outputs.json", "outputs/000000011-000000014.npz"])
def test_a_folder_goes_on_from_its_newest_whole_checkpoint(victim):
    job(iter=15)
    os.truncate(f"out/{victim}", 20)
    assert "going on from out/10" in warnings(job(ckpt="out"))[0]["message"]
    assert stored() == unbroken()


def test_a_gap_in_the_outputs_is_never_read_past():
    job()
    Path("out/outputs/000000001-000000010.npz").unlink()
    with pytest.raises(lar.LarError, match="lacks the outputs of iteration 1"):
        stored()


def start(*arguments, **options):
    """A slow job, once it has a checkpoint that the last one lacked."""
    known = checkpoints()[-1:] if Path("out").exists() else []
    slowly = ["--inference_delay", "2ms", "--ckpt_frequency", "7", "--ckpt", "out"]
    process = subprocess.Popen(
        [*LAR, *COMMAND, *slowly, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )
    while process.poll() is None and (not Path("out").exists() or checkpoints()[-1:] == known):
        time.sleep(0.005)
    return process


@pytest.fixture
def long_data():
    np.save("x.npy", data := np.tile(DATA, (80, 1)))
    return data


def test_kills_lose_nothing_and_a_second_writer_is_refused(cli, long_data):
    for delay in np.random.default_rng(0).uniform(0, 0.05, 3):
        process = start("--ckpt_keep", "2")
        time.sleep(delay)
        process.send_signal(signal.SIGSTOP)
        cli(*COMMAND, "--ckpt", "out").refused("another lar is writing")
        process.kill()
        process.communicate()
    job(ckpt="out")
    assert stored() == unbroken(long_data)
    assert not list(Path("out").rglob("*.partial"))


@pytest.mark.parametrize(
    ("number", "on_sigint"), [(signal.SIGINT, signal.SIG_DFL), (signal.SIGTERM, signal.SIG_IGN)]
)
def test_a_signal_saves_first(long_data, number, on_sigint):
    """A shell starts a job in the background with SIGINT ignored."""
    process = start("--report", "r.json", preexec_fn=lambda: signal.signal(signal.SIGINT, on_sigint))
    process.send_signal(number)
    shown, _ = process.communicate()
    done = load_json("r.json")["timing"]["iterations"]
    assert (process.returncode, checkpoints()[-1], len(stored())) == (130, done - 1, done)
    assert "--ckpt out" in shown
    job(ckpt="out")
    assert stored() == unbroken(long_data)


def test_a_write_that_fails_leaves_the_last_checkpoint_good(long_data):
    spawn_on_full_disk(8000, *COMMAND, "--ckpt_frequency", "1000").refused(
        "cannot write out/outputs", "iteration 0 is good"
    )
    assert checkpoints() == [0]
    job(ckpt="out")
    assert stored() == unbroken(long_data)
