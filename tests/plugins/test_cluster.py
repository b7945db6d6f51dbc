"""With real scheduler and worker processes, on loopback."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest

import lar
from lar_plugins.execution.cluster import worker

from support import errors, run, save, spawn, start_cluster

MODEL = "g (float[batch,4] x) => (y) { a = Exp(x) y = Sin(a) }"
DATA = np.random.default_rng(0).normal(size=(301, 4)).astype(np.float32)
DATA[[100, 250], 0] = 7
JOB = {"feed": "x.npy", "batch_size": 2, "iter": None}


@pytest.fixture(autouse=True)
def with_job(in_empty_folder):
    save(MODEL)
    np.save("x.npy", DATA)


def stored(folder):
    return [outputs["y"].tobytes() for outputs in lar.read_outputs(folder)]


def assert_same(spread, alone, *sections):
    assert stored("spread") == stored("alone")
    for key in ("exit_code", "findings", *sections):
        assert spread[key] == alone[key]


@pytest.mark.parametrize("goes_on", [False, True])
def test_outputs_and_findings_are_those_of_one_process(cluster, goes_on):
    flags = JOB | {
        "ckpt_frequency": 20,
        "range": 1000,
        "disable_assert_throw": goes_on,
        "output_shape": "?,4",
    }
    alone = run("model.onnx", output_folder="alone", **flags)
    spread = run("model.onnx", output_folder="spread", scheduler=cluster, **flags)
    assert_same(spread, alone, "range", "output_shape")
    assert [finding["item"] for finding in errors(spread)] == [100, 250][: 1 + goes_on]
    assert sorted(os.listdir("spread")) == sorted(os.listdir("alone"))


def test_a_run_resumes_on_a_cluster_and_off_it(cluster):
    flags = JOB | {"range": "inf", "check_var_value": 1, "compare": "unoptimized"}
    alone = run("model.onnx", output_folder="alone", **flags)
    run("model.onnx", output_folder="spread", scheduler=cluster, **flags | {"iter": 33})
    run("model.onnx", ckpt="spread", **flags | {"iter": 50})
    spread = run("model.onnx", ckpt="spread", scheduler=cluster, **flags)
    assert_same(spread, alone, "range", "check_var_value")
    assert (spread["compare"]["sets"], spread["compare"]["tensors"][0]["elements"]) == (151, DATA.size)


def test_a_killed_worker_costs_only_time(cluster):
    class Assassin:
        @lar.hookimpl
        def lar_before_iteration(self, iteration):
            if iteration.index == 70 and not Path("killed").exists():
                Path("killed").touch()
                os.kill(os.getpid(), 9)

    spread = run("model.onnx", output_folder="spread", scheduler=cluster, plugins=[Assassin()], **JOB)
    assert Path("killed").exists()
    assert_same(spread, run("model.onnx", output_folder="alone", **JOB))


def test_a_bad_item_fails_after_those_before_it(cluster, cli):
    np.save("i.npy", [[0]] * 30 + [[5]] + [[0]] * 30)
    model = save("g (int64[1] i) => (y) <float[2] w = {1, 2}> { y = Gather(w, i) }")
    cli(model, "--feed", "i.npy", "--scheduler", cluster, "--output_folder", "out").refused(
        "Gather", "item 30"
    )
    assert len(stored("out")) == 30


def test_local_workers_on_lite():
    result = spawn(
        "model.onnx",
        "--lite",
        "--feed",
        "x.npy",
        "--batch_size",
        "2",
        "--workers",
        "2",
        "--output_folder",
        "spread",
    )
    assert result.code == 0
    assert all(line.startswith("iteration ") for line in result.err.splitlines())
    run("model.onnx", output_folder="alone", **JOB)
    assert stored("spread") == stored("alone")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--workers 2", ["needs --feed"]),
        ("--workers 0", ["--workers"]),
        ("--feed x.npy --workers 2 --state y:x", ["--state", "--workers"]),
        ("--feed x.npy --workers 2 --profile p.json", ["--profile", "--workers"]),
        ("--feed x.npy --workers 2 --scheduler 127.0.0.1:1", ["one or the other"]),
        ("--feed x.npy --scheduler nonsense://", ["cannot reach"]),
    ],
)
def test_refusals(cli, arguments, words):
    before = set(threading.enumerate())
    cli("model.onnx", *arguments.split()).refused(*words)
    assert "IO loop" not in [thread.name for thread in set(threading.enumerate()) - before]


def test_a_plugin_file_runs_on_workers_and_only_the_driver_writes(cluster):
    Path("signer.py").write_text(
        "import os, lar\n"
        "def lar_after_iteration(run, iteration):\n"
        "    if iteration.index == 3: run.add_finding(lar.Finding('signer', 'warning', str(os.getpid()), iteration=3))\n"
        "def lar_after_run(run): print(os.getpid(), file=open(run.model.path.with_name('ends'), 'a'))\n"
        "lar_record_iteration = lar_after_report = lar_after_run\n"
    )
    report = run(Path("model.onnx").resolve(), **JOB, scheduler=cluster, plugin="signer.py")
    assert [finding["message"] != str(os.getpid()) for finding in report["findings"]] == [True]
    run("model.onnx", **JOB, scheduler=cluster)  # By its end, the workers are done with the first job.
    assert Path("ends").read_text().split() == [str(os.getpid())] * (151 + 2)


@pytest.mark.slow
@pytest.mark.parametrize("moment", [0, 40, 150])
def test_losing_the_scheduler_is_no_fault(cli, moment):
    """At the last iteration all the results are in, so the run may still succeed."""
    with start_cluster(Path.cwd(), workers=1) as (address, scheduler):
        Path("killer.py").write_text(
            "import os, time\ndef lar_record_iteration(iteration):\n"
            f"    if iteration.index == {moment}: os.kill({scheduler.pid}, 9); time.sleep(0.5)"
        )
        flags = "--feed x.npy --batch_size 2 --output_folder out --plugin killer.py"
        result = cli("model.onnx", *flags.split(), "--scheduler", address)
    if moment < 150:
        result.refused("the connection to the cluster was lost", "are saved in out")
    else:
        assert result.code == 0, result
    assert cli("model.onnx", "--feed", "x.npy", "--batch_size", 2, "--ckpt", "out").code == 0
    assert len(stored("out")) == 151


def test_a_late_shard_does_not_revive_a_job_that_has_ended():
    job = worker.Job(
        "a job",
        lar.__version__,
        Path.cwd(),
        Path("model.onnx"),
        {"feed": "x.npy"},
        (),
        True,
        False,
        301,
        1,
        (),
        2,
    )
    assert len(worker.run_shard(job, range(3)).iterations) == 3
    (server,) = (thread for thread in threading.enumerate() if thread.name == "lar-worker")
    worker.end_job(job.token)
    server.join(60)
    late = worker.run_shard(job, range(3, 6))
    assert (late.iterations, late.error.message) == ([], "the job has ended")
    assert "lar-worker" not in [thread.name for thread in threading.enumerate()]


def test_a_plugin_that_cannot_be_sent_is_named_as_the_cause(cluster):
    class Locked:
        lock = threading.Lock()

        def lar_after_run(self):
            pass

    with pytest.raises(lar.UsageError, match="cannot be sent to the workers"):
        run("model.onnx", **JOB, scheduler=cluster, plugins=[Locked()])
