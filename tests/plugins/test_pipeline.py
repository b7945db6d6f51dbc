"""Pipelined inference, against plain onnxruntime."""

import itertools
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import lar

from generated import Generated
from pipelines import tangle
from support import errors, f32, load_json, parse, run, save, unoptimized_session, warnings

CHAIN = "g (float[n] x) => (float[n] y) { [a] p = Sin(x) [b] q = Cos(p) [c] y = Add(p, q) }"
PICK = "g (float[3] x, int64[1] i) => (float[1] y) { [a] p = Sin(x) [pick] q = Gather(p, i) [c] y = Cos(q) }"
BRANCHES = (
    "then_branch = t () => (float[n] u) { u = Add(a, w) }, else_branch = e () => (float[n] v) { v = Neg(a) }"
)
BODY = "body = l (int64 i, bool go, float[n] s) => (bool on, float[n] t) { on = Identity(go) t = Add(s, a) }"
# Each has a device for each of its nodes, so that every tensor crosses.
KINDS = {
    "if and loop": (4, f"(float[n] y) {{ a = Sin(x) c = Greater(first, zero) b = If<{BRANCHES}>(c) y = Loop<{BODY}>(three, , b) }}"),
    "sequences": (3, "(seq(float[?]) y) { s = SplitToSequence(x) a = Sin(x) y = SequenceInsert(s, a) }"),
    "an empty sequence": (3, "(seq(float[?]) y) { a = Sin(x) s = SequenceErase(one) y = SequenceInsert(s, a) }"),
    "optionals": (3, "(float[n] y) { o = Optional(x) a = OptionalGetElement(o) y = Neg(a) }"),
    "contrib": (3, "(float[n] y) { a = com.microsoft.Gelu(x) b = com.microsoft.QuickGelu(a) y = Add(a, b) }"),
    "strings": (3, "(float[n] y) { a = Cast<to=8>(x) b = Cast<to=1>(a) y = Neg(b) }"),
    "bfloat16": (3, "(float[n] y) { a = Cast<to=16>(x) b = Cast<to=1>(a) y = Neg(b) }"),
    "a rank that varies": (3, "(float[?] y) { a = Squeeze(x) b = Neg(a) y = Reshape(b, flat) }"),
    "outputs from anywhere": (2, "(float[n] a, float[n] x, float[1] w, float[1] k, float[n] y) { k = Neg(w) a = Mul(x, k) y = Add(a, k) }"),
    "stale shapes": (2, "(float[n] y) <float[4] a> { a = Sin(x) y = Neg(a) }"),
}  # fmt: skip


def assert_plain(seen, session):
    for iteration in seen:
        assert list(iteration.outputs) == [port.name for port in session.get_outputs()]
        for ours, theirs in zip(iteration.outputs.values(), session.run(None, iteration.inputs), strict=True):
            for one, other in zip(ours, theirs, strict=True) if isinstance(ours, list) else [(ours, theirs)]:
                assert (np.shape(one), np.asarray(one).dtype) == (np.shape(other), np.asarray(other).dtype)
                np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_graphs_that_the_engine_fuses(iterations, seed):
    model = Generated(seed).model()
    np.save("x.npy", np.random.default_rng(seed).normal(size=(7, 1, 16, 6, 6)).astype(np.float32))
    seen = iterations(save(model), pipeline=seed + 1, feed="x.npy", iter=7)
    assert [iteration.index for iteration in seen] == list(range(7))
    assert_plain(seen, unoptimized_session(model))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_value_crosses(kind):
    count, text = KINDS[kind]
    weights = {"w": f32([2]), "zero": f32(0), "three": np.int64(3), "flat": np.array([-1])}
    inputs = "float[n] x, float first" + ", seq(float[?]) one" * ("(one)" in text)
    model = parse(
        f"g ({inputs}) => {text}",
        domains=["com.microsoft"],
        **{k: v for k, v in weights.items() if k in text},
    )

    class Vary:
        @lar.hookimpl
        def lar_before_iteration(self, iteration):
            x = f32([[1, 2, 3, 4], [-5], [6, 7]][iteration.index])
            iteration.inputs |= {"x": x, "first": f32(x[0])} | (
                {"one": [x]} if "one" in iteration.inputs else {}
            )

        @lar.hookimpl
        def lar_after_iteration(self, iteration):
            seen.append(iteration)

    seen = []
    run(model, pipeline=count, iter=3, dim="n=4", plugins=[Vary()])
    assert len(seen) == 3
    assert_plain(seen, unoptimized_session(model))


def test_a_scan_that_needs_shapes_which_only_the_whole_model_works_out(iterations):
    model = parse(
        "g (float[3,2] x) => (float[3,2] y) { s = Shape(x) k = Abs(s) r = Reshape(x, k) y = Scan<num_scan_inputs=1, body = b (float[] e) => (float[] f) { f = Neg(e) }>(r) }",
        opset=13,
    )
    assert_plain(iterations(save(model), pipeline=4, iter=2), onnxruntime.InferenceSession("model.onnx"))


def test_external_data_and_weights_that_may_be_given(iterations):
    w = np.random.default_rng(0).normal(size=(128, 128)).astype(np.float32)
    model = parse(
        "g (float[1,128] x, float[1] k) => (float[1,128] y) { m = Neg(k) a = MatMul(x, w) b = Mul(a, m) y = MatMul(b, w) }",
        w=w,
        k=f32([2]),
    )
    Path("far").mkdir()
    onnx.save(model, "far/model.onnx", save_as_external_data=True, location="weights.bin")
    for given in ({}, {"input": {"k": f32([-7])}}):
        assert_plain(
            iterations("far/model.onnx", pipeline=3, **given), onnxruntime.InferenceSession("far/model.onnx")
        )


def test_the_host_stays_a_bounded_way_ahead():
    events = []

    class Log:
        @lar.hookimpl
        def lar_before_iteration(self):
            events.append(1)

        @lar.hookimpl
        def lar_after_iteration(self):
            events.append(-1)

    run(CHAIN, pipeline=3, iter=20, plugins=[Log()])
    assert list(itertools.accumulate(events)) == [1, 2, 3, *[4, 3] * 17, 2, 1, 0]


def test_what_it_prints(cli):
    result = cli(save(CHAIN), "--pipeline", 3, "--iter", 50, "--multithread", 1, "--report", "r.json")
    for words in (
        "2 cpu 33% 1 c",
        "forward 1 -> 2 p, q",
        "50 runs through 3 devices, 1 to warm up, 1 thread each",
        "throughput",
    ):
        assert words in " ".join(result.out.split())
    report = load_json("r.json")
    timing, stages = report["timing"], report["pipeline"]["stages"]
    assert timing["pipeline_stages"] == 3
    for stage in stages:  # Both come from the wall time of all the runs, and not from their latencies.
        assert stage["busy_ms"] / (1 - stage["idle_share"]) == pytest.approx(1e3 / timing["runs_per_second"])


def assert_no_device_is_left():
    assert [thread.name for thread in threading.enumerate() if thread.name.startswith("lar-")] == []


def test_a_failure_stops_every_device_with_its_cause(cli):
    np.save("i.npy", np.array([[0]] * 6 + [[99]] + [[0]] * 50))
    cli(save(PICK), "--pipeline", 3, "--feed", "i:i.npy").refused(
        "pick", "idx=99", "device 1 (cpu)", "iteration 6", "i.npy"
    )
    assert_no_device_is_left()


def test_a_failure_on_the_first_inputs(cli):
    cli(save(PICK), "--pipeline", 2, "--input", "i:[7]").refused(
        "pick", "idx=7", "forward pass of iteration 0"
    )


def test_a_failure_cancels_a_stage_that_would_never_end(cli):
    loop = "Loop<body = b (int64 j, bool c, float[3] s) => (bool d, float[3] t) { d = Identity(c) t = Sin(s) }>(trips, , x)"
    save(f"g (float[3] x, int64 trips, int64[1] i) => (float[1] y) {{ a = {loop} [pick] y = Gather(a, i) }}")
    np.savez("feed.npz", trips=np.array([1, 1, 2**62]), i=np.array([[0], [9], [0]]))
    cli("model.onnx", "--pipeline", 2, "--feed", "feed.npz").refused("pick", "iteration 1")
    assert_no_device_is_left()


def test_a_failure_leaves_the_hosts_own_runs_alone():
    class Rerun:
        @lar.hookimpl
        def lar_before_iteration(self, run, iteration):
            if iteration.index == 2:  # Wait until the device has failed on the iteration before.
                for thread in threading.enumerate():
                    if thread.name == "lar-device-1":
                        thread.join()
                run.model.outputs_for(iteration.inputs)

    with pytest.raises(lar.EngineError, match="idx=9"):
        run(PICK, pipeline=3, feed={"i": np.array([[0], [9], [0]])}, iter=3, plugins=[Rerun()])


def test_a_fault_in_a_hook_stops_the_devices():
    class Broken:
        @lar.hookimpl
        def lar_after_iteration(self, iteration):
            raise KeyError(iteration.index)

    with pytest.raises(lar.Fault, match="Broken"):
        run(CHAIN, pipeline=3, iter=50, plugins=[Broken()])
    assert_no_device_is_left()


def test_ctrl_c_reaches_a_stage_that_would_never_end():
    loop = "Loop<body = b (int64 j, bool c, float[3] s) => (bool d, float[3] t) { d = Identity(c) t = Sin(s) }>(trips, , a)"
    save(f"g (float[3] x, int64 trips) => (float[3] y) {{ a = Neg(x) e = {loop} y = Neg(e) }}")
    np.save("trips.npy", np.array([1, 2**62, 1]))
    script = (
        "import lar, signal, sys, threading\n"
        "class Press:\n"
        "    @lar.hookimpl\n"
        "    def lar_after_iteration(self): threading.Timer(0.1, signal.pthread_kill, [threading.main_thread().ident, 2]).start()\n"
        "signal.signal(2, signal.default_int_handler)\n"
        "try: lar.run('model.onnx', pipeline=3, feed='trips:trips.npy', report='r.json', profile='p.json', plugins=[Press()])\n"
        "except KeyboardInterrupt: sys.exit(threading.active_count() + 100)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).returncode == 101
    report = load_json("r.json")
    assert (report["exit_code"], report["timing"]["iterations"], report["profile"]["profiled_runs"]) == (
        130,
        1,
        1,
    )


def test_an_unreadable_item_comes_after_those_before_it(cli):
    Path("items").mkdir()
    for number in range(8):
        np.save(f"items/{number}.npy", f32([number]))
    Path("items/5.npy").write_bytes(b"no array")
    cli(save(CHAIN), "--pipeline", 3, "--feed", "items", "--output_folder", "out").refused("5.npy")
    assert len(list(lar.read_outputs("out"))) == 5


def test_a_failed_check_ends_the_run_at_its_iteration():
    Path("items").mkdir()
    for number, size in enumerate([2, 2, 2, 3, 3, 3, 3]):
        np.save(f"items/{number}.npy", np.ones(size, np.float32))
    report = run(CHAIN, pipeline=3, feed="items", output_shape="y:2", iter=None)
    assert ([finding["iteration"] for finding in errors(report)], report["timing"]["iterations"]) == ([3], 4)


def test_a_check_inside_the_graph():
    np.save("x.npy", f32([[0], [0], [50], [0], [0], [0], [0], [0]]))
    report = run(CHAIN, pipeline=2, feed="x.npy", range=10, iter=None)
    assert (errors(report)[0]["iteration"], report["timing"]["iterations"]) == (2, 3)
    assert any("--range" in note and "whole graph" in note for note in report["notes"])


def test_a_profile_has_a_track_for_each_device():
    model = Generated(3).model()
    report = run(model, pipeline=3, iter=5, profile="p.json")
    written, stages = load_json("p.json"), report["pipeline"]["stages"]
    assert (written["profiled_runs"], written["warnings"]) == (5, [])
    assert len({entry["name"] for entry in written["operators"]}) == len(written["operators"])
    for entry in written["operators"]:
        assert entry["calls"] == 5
        assert set(entry["source_nodes"]) <= set(stages[entry["stage"]]["nodes"])
    assert sum(entry["macs"] or 0 for entry in written["operators"]) == sum(stage["macs"] for stage in stages)

    events = written["traceEvents"]
    passes = [[e for e in events if e.get("cat") == "Run" and e["tid"] == tid] for tid in (1, 2, 3)]
    whole = passes[2][-1]["ts"] + passes[2][-1]["dur"] - passes[0][0]["ts"]
    titles = [event["args"]["name"] for event in events if event["name"] == "thread_name"]
    for number, (own, track) in enumerate(zip(passes, report["profile"]["tracks"], strict=True)):
        assert [event["name"] for event in own] == [f"forward {index}" for index in range(5)]
        assert track["idle_share"] == pytest.approx(1 - sum(event["dur"] for event in own) / whole)
        assert titles[number] == f"device {number} (cpu), {track['idle_share']:.0%} idle"
    # The sessions' clocks start apart. On one clock, a micro-batch leaves a device before it enters the next.
    for earlier, later in itertools.pairwise(passes):
        assert all(a["ts"] + a["dur"] <= b["ts"] + 2 for a, b in zip(earlier, later, strict=True))
    for event in (event for event in events if event.get("cat") == "Node"):
        assert any(p["ts"] <= event["ts"] <= p["ts"] + p["dur"] for p in passes[event["tid"] - 1])


def test_the_result_has_the_plan():
    (result,) = (one for one in run(CHAIN, pipeline=3)["results"] if one["name"] == "pipeline")
    copies, placed = ({c["title"]: c["values"] for c in table["columns"]} for table in result["details"])
    assert copies["phase"] == ["forward"] * 3
    assert placed == {"node": ["a", "b", "c"], "stage": [0, 1, 2]}


def test_a_benchmark_is_of_the_stages():
    run(CHAIN, report="plain.json", iter=12)
    report = run(CHAIN, pipeline=3, baseline="plain.json", max_regression="1e9%", iter=12)
    assert [(entry["main_node"], entry["stage"]) for entry in report["benchmark"]["operators"]] == [
        ("a", 0),
        ("b", 1),
        ("c", 2),
    ]
    assert report["baseline"]["differences"]["stages"] == [1, 3]


def test_named_devices(iterations, webgpu):
    model = tangle(1)
    assert_plain(
        iterations(save(model), pipeline_devices=f"cpu,{webgpu},cpu", iter=2), unoptimized_session(model)
    )
    operators = run(model, pipeline_devices=f"{webgpu},cpu", profile="p.json")["profile"]["operators"]
    assert {(entry["stage"], entry["provider"]) for entry in operators} == {
        (0, "WebGpuExecutionProvider"),
        (1, "CPUExecutionProvider"),
    }
    assert [stage["device"] for stage in run(model, pipeline=2, device=webgpu)["pipeline"]["stages"]] == [
        webgpu
    ] * 2


def test_a_device_that_takes_none_of_its_stage(webgpu):
    report = run("g (float[2,2] x) => (float y) { a = Neg(x) y = Det(a) }", pipeline_devices=f"cpu,{webgpu}")
    assert "takes none of stage 1" in warnings(report)[0]["message"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--pipeline 0", ["--pipeline", "whole number"]),
        ("--pipeline 3 --pipeline_devices cpu,cpu", ["is 3", "2 devices"]),
        ("--pipeline_devices cpu,,cpu", ["--pipeline_devices", "commas"]),
        ("--pipeline_devices cpu,cdua", ["unknown device 'cdua'"]),
        ("--pipeline_devices cpu,cpu --device cpu", ["--device", "--pipeline_devices"]),
        ("--pipeline_devices cpu,cpu --check_dispatch", ["--check_dispatch", "--pipeline_devices"]),
        ("--pipeline 2 --lite", ["--pipeline", "mdl"]),
        ("--pipeline 2 --thread 2", ["--thread", "--pipeline"]),
        ("--pipeline 2 --state y:x", ["--state", "--pipeline"]),
        ("--pipeline 2 --workers 2", ["--workers", "--pipeline"]),
        ("--pipeline 2 --sweep n=1,2", ["--sweep", "--pipeline"]),
        ("--pipeline 2 --versus model.onnx", ["--versus", "--pipeline"]),
        ("--pipeline 2 --fitting", ["--fitting", "--pipeline"]),
        ("--pipeline 2 --get_static_mem_info plan", ["--get_static_mem_info", "--pipeline"]),
    ],
)
def test_refusals(cli, flags, words):
    cli(save(CHAIN), *flags.split()).refused(*words)


def test_state_that_a_plugin_carries_is_refused():
    class Carry:
        @lar.hookimpl
        def lar_after_load(self, run):
            run.inputs.carried["x"] = "y"

    with pytest.raises(lar.UsageError, match="x makes each iteration wait"):
        run(CHAIN, pipeline=2, plugins=[Carry()])
