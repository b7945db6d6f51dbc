"""Timing, threads, model info, the debugger, and repeatability."""

import os
import re
import shutil
import statistics
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lar
from lar.timing.cores import usable_cores

from support import LAR, load_json, save, save_ort, spawn


@pytest.mark.parametrize("count", [5, 6])
def test_timing_figures_are_those_of_the_iterations(iterations, count):
    times = [iteration.latency_ns / 1e6 for iteration in iterations(save(), iter=count, report="r.json")]
    timing = load_json("r.json")["timing"]
    oracles = {
        "mean": statistics.mean,
        "median": statistics.median,
        "min": min,
        "max": max,
        "stddev": statistics.stdev,
    }
    for name, oracle in oracles.items():
        assert timing[f"{name}_ms"] == pytest.approx(oracle(times))
    assert (timing["iterations"], timing["load_ms"] > 0) == (count, True)


def test_warm_up_runs_the_model_but_is_not_an_iteration(iterations):
    model = save("g (float[1] x) => (float[1] y) { y = RandomUniformLike<seed=1.0>(x) }")
    draws = [iteration.outputs["y"].item() for iteration in iterations(model, warmup_iter=0, iter=4)]
    assert [iteration.outputs["y"].item() for iteration in iterations(model, warmup_iter=3)] == draws[3:]


def test_multithread_sets_the_engines_threads():
    class CountThreads:
        @lar.hookimpl
        def lar_after_iteration(self, run):
            run.report["tasks"] = len(os.listdir("/proc/self/task"))

    one, five = (lar.run(save(), plugins=[CountThreads()], multithread=n)["tasks"] for n in (1, 5))
    assert five - one == 4


def test_the_default_respects_the_affinity():
    core = min(os.sched_getaffinity(0))
    assert ", 1 thread\n" in spawn(save(), preexec_fn=lambda: os.sched_setaffinity(0, {core})).out


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ({"sys/fs/cgroup/cpu.max": "250000 100000"}, 3),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "200000 100000"}, 2),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}, 1),
        (
            {
                f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}"
                for n in range(8)
            },
            4,
        ),
    ],
)
def test_the_default_respects_quotas_and_counts_physical_cores(monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)))
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content + "\n")
    assert usable_cores(Path()) == expected


@pytest.mark.parametrize("writer", [save, save_ort])
def test_model_info_before_and_after(cli, writer):
    model = writer(
        "g (float[n,3] x, int64 k) => (float[n,5] y) { y = MatMul(x, w) }", w=np.ones((3, 5), np.float32)
    )
    lines = [" ".join(line.split()) for line in cli(model, "--model_info", "--dim=n=2").out.splitlines()]
    first, second = (index for index, line in enumerate(lines) if line.startswith("Runtime Model Info"))
    header = "type name shape dtype"
    assert lines[first + 1 : first + 5] == [
        header,
        "INPUT x {n,3} float32",
        "INPUT k {} int64",
        "OUTPUT y {n,5} float32",
    ]
    assert lines[second + 1 : second + 5] == [
        header,
        "INPUT x {2,3} float32",
        "INPUT k {} int64",
        "OUTPUT y {2,5} float32",
    ]
    assert {"opset ai.onnx 21", "parameters 15 (60 B)"} <= set(lines)


def test_model_info_is_shown_even_if_the_inputs_are_wrong(cli):
    result = cli(save(), "--model_info", "--strict")
    assert (result.code, "Runtime Model Info" in result.out) == (2, True)


@pytest.mark.skipif(not shutil.which("gdb"), reason="gdb is not installed")
def test_a_real_gdb_attaches_before_the_model_is_loaded():
    with subprocess.Popen(
        [*LAR, "model.onnx", "--wait_gdb"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        prompt = f"wait for gdb attach (pid={process.pid}): ".encode()
        assert process.stdout.read(len(prompt)) == prompt
        gdb = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-p", str(process.pid)]
        seen = subprocess.run(
            [*gdb, "-ex", "info sharedlibrary"], capture_output=True, text=True, timeout=100
        )
        save()  # Only now does the model exist.
        out, _ = process.communicate(b"\n", timeout=60)
    assert "onnxruntime_pybind11_state" in seen.stdout, seen.stderr
    assert (process.returncode, b"latency" in out) == (0, True)


def test_wait_gdb_goes_on_at_the_end_of_input():
    result = spawn(save(), "--wait_gdb", stdin=subprocess.DEVNULL)
    assert result.code == 0
    assert re.match(r"wait for gdb attach \(pid=\d+\): \nmodel.onnx", result.out)
