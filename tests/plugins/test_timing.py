"""Phases, callers and pinning. These tests count runs and bound waits from below; none measures speed."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import lar
from lar.context.clock import Clock

from support import f32, parse, run, save, save_ort

MANY = 10**9
needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


@pytest.mark.parametrize("flag", ["iter", "iterations", "max_num_runs"])
def test_other_spellings(flag):
    timing = lar.run(save(), warmup_runs=4, quiet=True, **{flag: 7})["timing"]
    assert (timing["iterations"], timing["warmup_iterations"]) == (7, 4)


@pytest.mark.parametrize(("callers", "limit"), [(1, "50ms"), (3, "50ms"), (1, 1e-9), (3, 1e-9)])
def test_every_phase_ends_with_its_time(cli, callers, limit):
    report = run(save(), benchmark=True, iter=MANY, warmup_iter=MANY, max_time=limit, thread=callers)
    assert 0 < report["timing"]["warmup_iterations"] < MANY
    assert 0 < report["timing"]["iterations"] < MANY
    assert 0 < report["benchmark"]["profiled_runs"] <= 1000
    assert "until --max_time" in cli("model.onnx", "--iter", MANY, "--max_time", limit).out


def test_time_does_not_end_before_each_input_set_is_checked():
    for number in range(4):
        np.save(f"{number}.npy", f32([10**number]))
    report = run(save(), input=[f"{n}.npy" for n in range(4)], iter=50, max_time=1e-9, range=500)
    assert report["findings"][0]["iteration"] == 3


def test_delays_are_between_the_runs_and_not_in_them(iterations):
    first, second, third = iterations(save(), iter=3, inference_delay=0.05)
    for earlier, later in ((first, second), (second, third)):
        assert later.start_ns - earlier.start_ns - earlier.latency_ns >= 0.05e9
    start = time.perf_counter()
    run(save(), benchmark=True, inter_benchmark_delay="100ms")
    assert time.perf_counter() - start >= 0.2


@pytest.mark.parametrize(
    "arguments",
    [
        "--max_time 0",
        "--max_time nan",
        "--max_time inf",
        "--inference_delay -1",
        "--iterations -5",
        "--warmup_runs -1",
        "--thread 0",
        "--time_limit -1",
        "--module_depth 0",
        "--max_regression -5%",
        "--max_regression 0.05",
        "--sweep batch",
        "--sweep batch=1,0",
        "--sweep threads=0",
        "--multi_thread_core_ids 0,0",
        "--multi_thread_core_ids 3-1",
        "--multi_thread_core_ids 9999",
        "--model_data_file none",
        "--versus none.onnx",
    ],
)
def test_nonsense_is_refused_before_any_run(cli, arguments):
    result = cli(save(), *arguments.split())
    result.refused(arguments.split()[0].replace("iterations", "iter").replace("runs", "iter"))
    assert result.out == ""


def test_callers_share_the_runs_and_hooks_see_them_in_order():
    seen, all_four = [], threading.Barrier(4, timeout=60)

    class Spy(Clock):
        def lar_configure(self, run):
            run.pace.clock = self

        def time_call(self, infer, inputs):
            all_four.wait()  # This breaks unless they run at once.
            return super().time_call(infer, inputs)

        @lar.hookimpl
        def lar_before_iteration(self, iteration):
            iteration.inputs["x"] = f32([iteration.index])

        @lar.hookimpl
        def lar_after_iteration(self, iteration):
            seen.append((iteration.index, iteration.outputs["y"].item()))

    report = run(save(), thread=4, iter=40, warmup_iter=0, plugins=[Spy()])
    assert seen == [(index, 2 * index) for index in range(40)]
    assert report["timing"]["callers"] == 4


def test_a_failure_ends_all_callers(cli):
    model = save("g (float[3] x, int64[1] i) => (y) { y = Gather(x, i) }")
    np.savez("good.npz", i=[0])
    np.savez("bad.npz", i=[7])
    cli(model, "--input", "good.npz;bad.npz", "--thread", 3, "--iter", MANY).refused("Gather")
    assert cli(model, "--range", 1e-9, "--thread", 3, "--iter", MANY).code == 1


@needs_two_cores
def test_pinning_holds_for_the_run_only():
    allowed = os.sched_getaffinity(0)
    first, second = sorted(allowed)[:2]
    masks = []

    def has_pinned_thread():
        with suppress(ProcessLookupError):  # Another test's thread has just ended.
            return {second} in [os.sched_getaffinity(int(task)) for task in os.listdir("/proc/self/task")]

    class Spy:
        @lar.hookimpl
        def lar_after_iteration(self):
            masks.append(os.sched_getaffinity(0))
            deadline = time.monotonic() + 60
            while not has_pinned_thread():  # The engine's thread pins itself once it gets to run.
                assert time.monotonic() < deadline
                time.sleep(0.001)

    report = run(save(), multi_thread_core_ids=f"{first},{second}", plugins=[Spy()])
    run(save(), multi_thread_core_ids=second, plugins=[Spy()])
    assert (report["environment"]["threads"], masks) == (2, [{first, second}, {second}])
    assert os.sched_getaffinity(0) == allowed


@pytest.mark.parametrize(
    ("place", "flags"),
    [
        ("store", {"lite": True}),
        ("store/renamed.bin", {"lite": True}),
        ("store", {"range": 1e4, "compare": "unoptimized"}),
        ("store/renamed.bin", {"range": 1e4, "compare": "unoptimized", "sweep": "threads=1"}),
    ],
)
def test_weights_kept_elsewhere(cli, place, flags):
    model = parse("g (float[1,64] x) => (y) { y = MatMul(x, w) }", w=np.full((64, 64), 2, np.float32))
    Path("models").mkdir()
    Path("store").mkdir()
    onnx.save(model, "models/m.onnx", save_as_external_data=True, location="m.data")
    Path("models/m.data").rename("store/m.data" if place == "store" else place)
    cli("models/m.onnx").refused("m.data", "--model_data_file")
    given = {"input": {"x": np.ones((1, 64))}, "expect": {"y": np.full((1, 64), 128)}}
    report = run("models/m.onnx", model_data_file=place, benchmark=True, **given, **flags)
    assert (report["exit_code"], report["benchmark"]["macs"]) == (0, 64 * 64)


@pytest.mark.parametrize("make", [save, save_ort])
def test_a_data_file_for_a_model_that_has_none(cli, make):
    cli(make(), "--model_data_file", ".").refused("all its weights inside")
