"""Timing on a device. No test here judges a speed, only which work a figure has in it."""

import numpy as np
import pytest

import lar
from lar.engine.providers import facts_of

from support import f32, load_json, run, save, warnings

W = np.float32(np.random.default_rng(0).normal(size=(16, 16)) / 4)
STEP = "g (float[n,16] x) => (float[n,16] y) { [product] a = MatMul(x, w) [squash] y = Tanh(a) }"
MODES = ["device_io", "graph_capture"]


def step(rows="2"):
    return save(STEP.replace("[n,", f"[{rows},"), w=W)


def require(device, mode):
    if mode == "graph_capture" and not facts_of(device).capture_option:
        pytest.skip(f"{device} captures no graphs")
    if (
        mode == "graph_capture"
        and lar.devices.find_device(device, lar.Engine()).handle is None
        and device == "webgpu"
    ):
        pytest.skip("this build's Python API allocates nothing on WebGPU")


def test_a_benchmark_splits_the_latency_or_says_why_not(device):
    report = run(step(), device=device, benchmark=True, iter=5, max_time=600)
    section = report["benchmark"]
    assert {name for entry in section["operators"] for name in entry["source_nodes"]} == {"product", "squash"}
    if not facts_of(device).memory:
        assert "device_time" not in section and any("is not split" in note for note in report["notes"])
        return
    times = section["device_time"]
    assert (times["runs"], times["input_bytes"], times["output_bytes"]) == (5, 128, 128)
    assert min(times[f"{part}_ms"] for part in ("copy_in", "compute", "copy_out", "launch")) > 0


def test_the_computation_is_waited_for(with_memory):
    """Without a wait, the copy of one number out would have all the work in it."""
    on_cpu = lar.devices.find_device(with_memory, lar.Engine()).kind != "GPU"
    side = 384 if on_cpu else 4096
    model = f"g (float[{side},{side}] x) => (y) {{ a = MatMul(x, x) b = MatMul(a, x) y = ReduceMax(b) }}"
    times = run(model, device=with_memory, benchmark=True, iter=5, warmup_iter=1)["benchmark"]["device_time"]
    assert times["compute_ms"] > max(times["copy_out_ms"], times["launch_ms"])


def test_launch_times_are_called_so_and_give_no_rate(cli, device):
    result = cli(step(), "--device", device, "--benchmark", "--iter=3", "--profile=p.json", "--report=r.json")
    section, profile = load_json("r.json")["benchmark"], load_json("p.json")
    is_launch = section["operators"][0].get("is_launch_time", False)
    assert (
        is_launch
        == ("(launch times)" in result.out)
        == any("to launch them" in w for w in profile["warnings"])
    )
    if is_launch:
        assert section["macs"] == 512 or facts_of(device).compiles
        assert {entry["gmacs_per_second"] for entry in (*section["operators"], *section["types"])} == {None}
    elif facts_of(device).is_asynchronous:  # The device has timed its kernels, so they fill a long run.
        model = "g (float[384,384] x) => (y) { [product] a = MatMul(x, x) [relu] y = Relu(a) }"
        section = run(model, device=device, benchmark=True, iter=5)["benchmark"]
        assert (
            section["kernel_us"] > 0.2 * section["profiled_run_us"]
            and section["types"][0]["name"] == "MatMul"
        )


@pytest.mark.parametrize("mode", MODES)
def test_each_item_gives_its_own_outputs(with_memory, precise, iterations, mode):
    require(with_memory, mode)
    items = [
        np.float32(np.random.default_rng(n).normal(size=(rows, 16))) for n, rows in enumerate([2, 2, 3, 2])
    ]

    class Feeder:
        def lar_before_iteration(self, iteration):
            iteration.inputs["x"] = items[iteration.index]

        def lar_after_iteration(self, iteration):
            seen.append(iteration.outputs["y"])

    seen = []
    report = run(step("n"), plugins=[Feeder()], iter=4, **{mode: True}, **precise)
    assert report["environment"][mode] is True
    for item, output in zip(items, seen, strict=True):
        np.testing.assert_allclose(output, np.tanh(item @ W), atol=1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_an_input_that_the_host_reads_has_its_own_value_in_each_run(with_memory, precise, iterations, mode):
    require(with_memory, mode)
    model = save(
        "g (float[4] x, int64[1] start, int64[1] end) => (y) { a = Neg(x) y = Slice(a, start, end) }"
    )
    starts = np.array([[1], [1], [2], [0]])
    feed = {"x": np.arange(16, dtype=np.float32).reshape(4, 4), "start": starts, "end": starts + 2}
    seen = iterations(model, feed=feed, iter=4, **{mode: True}, **precise)
    assert [each.outputs["y"].tolist() for each in seen] == [[-1, -2], [-5, -6], [-10, -11], [-12, -13]]


@pytest.mark.parametrize("mode", MODES)
def test_state_is_carried(with_memory, precise, iterations, mode):
    require(with_memory, mode)
    x = np.ones((2, 16), np.float32)
    for iteration in iterations(step(), input={"x": x}, state="y:x", iter=4, **{mode: True}, **precise):
        x = np.tanh(x @ W)
        np.testing.assert_allclose(iteration.outputs["y"], x, atol=1e-4)


def test_state_and_latency_leave_the_host_out(with_memory, monkeypatch):
    from lar.context.clock import Clock
    from lar.engine import resident

    now, uploads = [0], []
    real_upload, real_download = resident.to_engine, resident.ResidentRun.copy_out

    def slowly(real, log):
        def call(argument):
            now[0] += 10**9
            log.append(argument)
            return real(argument)

        return call

    class Timed:
        def lar_configure(self, run):
            run.pace.clock = Clock(lambda: now.append(now.pop() + 1000) or now[0])

    monkeypatch.setattr(resident, "to_engine", slowly(real_upload, uploads))
    monkeypatch.setattr(resident.ResidentRun, "copy_out", slowly(real_download, []))
    report = run(
        step(), device=with_memory, device_io=True, state="y:x", iter=5, warmup_iter=0, plugins=[Timed()]
    )
    assert (len(uploads), report["timing"]["max_ms"]) == (1, 0.001)


@pytest.mark.parametrize("mode", MODES)
def test_checks_see_the_outputs_of_such_runs(with_memory, precise, mode):
    require(with_memory, mode)
    flags = {"compare": "cpu", "range": 9, "check_var_value": 1, "benchmark": True, "iter": 3, mode: True}
    assert run(step("n"), **flags, **precise)["exit_code"] == 0
    np.savez("wrong.npz", y=np.zeros((1, 16), np.float32))
    assert run(step("n"), expect="wrong.npz", **{mode: True}, **precise)["exit_code"] == 1


def test_capture_is_refused_with_a_node_on_the_cpu(cli, with_memory):
    require(with_memory, "graph_capture")
    model = save(
        "g (float[2] x) => (y) { a = Neg(x) b = ai.onnx.ml.Binarizer(a) y = Neg(b) }", domains=["ai.onnx.ml"]
    )
    cli(model, "--device", with_memory, "--graph_capture").refused("cannot capture", "--check_dispatch")


def test_what_device_io_cannot_serve_is_refused(cli, device):
    if not facts_of(device).memory:
        cli(step(), "--device", device, "--device_io").refused(f"{device} is none", "cuda")
        return
    cli(step(), "--device", device, "--device_io", "--thread=2").refused("several callers")
    text = save("g (float[2] x) => (y) { y = Cast<to=8>(x) }")
    cli(text, "--device", device, "--device_io").refused("tensors of numbers", "y")


def test_versus_takes_a_device_and_records_both_engines(cli, device):
    shown = cli(step(), "--versus", device, "--iter=3", "--report=r.json").out
    section = load_json("r.json")["versus"]
    assert [section[side]["engine"]["device"] for side in ("model", "other")] == ["cpu", device]
    assert f"model.onnx on {device}" in shown and "model.onnx on cpu" in shown


def test_versus_says_if_the_device_takes_nothing(device):
    model = save("g (float[2] x) => (y) { y = ai.onnx.ml.Binarizer(x) }", domains=["ai.onnx.ml"])
    assert any("takes no node" in found["message"] for found in warnings(run(model, versus=device, iter=2)))


def test_cycling_through_sizes(device):
    points = run(step("n"), device=device, cycle="n=1,3", iter=2, input={"x": f32(np.ones((1, 16)))})[
        "cycle"
    ]["points"]
    assert [(point["size"], point["later_visits"]) for point in points] == [(1, 2), (3, 2)]
