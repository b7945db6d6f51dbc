"""Checks on a device. The faults are planted, or are the providers' own, and plain onnxruntime is the oracle."""

import itertools
import shlex
from collections import Counter

import numpy as np
import onnx
import pytest

import lar
from lar.engine import providers
from lar.graph import Merge, Probe

from support import errors, extents, f32, failure, fetch_every_tensor, load_json, parse, run, save, warnings

X = np.float32(np.random.default_rng(0).uniform(0.5, 1.5, (2, 8)))
W = np.float32(np.random.default_rng(1).normal(size=(8, 8)) / 4)


def chain(planted="c = Neg(b)", shape="2,8", **weights):
    text = f"""g (float[{shape}] x) => (float[{shape}] y) {{
        [first] a = MatMul(x, w) [second] b = Sigmoid(a) {planted} [fourth] d = Relu(c) [last] y = Add(d, b) }}"""
    return parse(text, w=W, **weights)


def test_the_main_job_on_a_healthy_model(precise):
    report = run(chain(), input={"x": X}, range=1e4, profile="p.json", fail_on_skipped=True, **precise)
    truth = fetch_every_tensor(chain(), {"x": X}) | {"x": X}
    assert report["exit_code"] == 0
    assert extents(report) == {name: pytest.approx((v.min(), v.max()), abs=3e-3) for name, v in truth.items()}
    (where,) = report["range"]["computed_on"]
    assert (where["device"], where["cpu_nodes"]) == (precise["device"], [])
    assert where["probes_on_host"] == providers.facts_of(precise["device"]).compiles
    sources = {name for entry in load_json("p.json")["operators"] for name in entry["source_nodes"]}
    assert {"first", "second", "fourth", "last"} <= sources


def test_the_verdict_says_where_the_tensors_were_computed(cli, device):
    shown = cli(save(chain()), "--device", device, "--range=1e4", "--check_var_value=1", "--compare=cpu").out
    assert shown.count(f"The tensors were computed on {device}") == 3


def test_a_planted_overflow_is_named(device):
    finding = failure(chain("[third] c = Mul(b, k)", k=f32(3e4)), input={"x": X}, range=1e4, device=device)
    truth = fetch_every_tensor(chain(), {"x": X})["b"] * 3e4
    assert (finding["node"], finding["later"], finding["harmless"]) == ("third", ["d", "y"], False)
    assert (finding["count"], finding["index"]) == (
        (truth >= 1e4).sum(),
        np.argwhere(truth >= 1e4)[0].tolist(),
    )


@pytest.mark.parametrize("index", [(0, 0), (1, 3), (1, 7)])
def test_a_nan_is_named_though_the_next_relu_may_drop_it(device, index):
    shift = np.zeros((2, 8), np.float32)
    shift[index] = -5
    model = chain("shifted = Add(b, k) [third] c = Sqrt(shifted)", k=shift)
    finding = failure(model, input={"x": X}, range="inf", device=device)
    assert (finding["node"], finding["value"], finding["index"], finding["count"]) == (
        "third",
        "NaN",
        list(index),
        1,
    )


def test_one_negative_element_is_no_nan(device):
    assert extents(run("g (float[1] x) => (y) { y = Neg(x) }", input="x:[2]", range=9, device=device))[
        "y"
    ] == (-2, -2)


@pytest.mark.parametrize(("factor", "code"), [(-3e4, 0), (3e4, 1)])
def test_harm_is_judged_on_the_device(device, factor, code):
    model = chain("[third] c = Mul(b, k)", k=f32(factor))
    report = run(model, input={"x": X}, range=1e3, range_harmful=True, device=device)
    assert (report["exit_code"], report["range"]["origins"][0]["harmless"]) == (code, not code)


LOOP = """g (float[2] x) => (float[2] y) <int64 n = {6}, bool yes = {1}, float k = {10}> {
    start = Abs(x) end = Loop(n, yes, start) <body = b (int64 i, bool go, float[2] s) => (bool more, float[2] t) {
        more = Identity(go) [grow] t = Mul(s, k) }> y = Abs(end) }"""


def test_the_trip_of_a_loop_is_named(device):
    try:
        run(LOOP, device=device)
    except lar.EngineError:
        pytest.skip(f"{device} refuses the model itself")
    report = run(LOOP, input="x:[1,2]", range=1500, device=device)
    assert [(found["node"], found["trip"], found["index"]) for found in errors(report)] == [("grow", 2, [1])]
    assert extents(report)["t"] == pytest.approx((10, 2e6), rel=1e-3)


def test_a_plugins_probe_reads_what_it_does_on_the_cpu(precise):
    class Sums(Probe):
        readings = {"sum": Merge.SUM}  # noqa: RUF012

        def measure(self, ops, tensor):
            return {"sum": ops("ReduceSum", ops.cast(ops.flat(tensor), "float64"))}

        def lar_before_outspec(self, run):
            self.watch = run.graph_model.watch(self)

        def lar_check_inputs(self, iteration):
            seen = self.watch.read(iteration)
            self.sums = {
                tensor.name: value for tensor, value in zip(seen.tensors, seen.values["sum"], strict=True)
            }

    run(chain(), input={"x": X}, plugins=[probe := Sums()], **precise)
    truth = fetch_every_tensor(chain(), {"x": X})
    assert probe.sums == {name: pytest.approx(value.sum(), abs=0.02) for name, value in truth.items()}


def test_probes_that_a_device_refuses_move_to_the_host(device, monkeypatch):
    """WebGPU cannot reduce an empty tensor, which this probe does not mind."""

    class Peak(Probe):
        readings = {"peak": Merge.MAX}  # noqa: RUF012

        def measure(self, ops, tensor):
            return {"peak": ops("ReduceMax", ops.flat(tensor))}

        def lar_before_outspec(self, run):
            self.watch = run.graph_model.watch(self)

        def lar_check_inputs(self, iteration):
            self.peaks = self.watch.read(iteration).values["peak"].tolist()

    model = "g (float[n] past, float[2] x) => (y) { old = Neg(past) y = Concat<axis=0>(old, x) }"
    run(model, input={"past": f32([]), "x": f32([1, 3])}, plugins=[probe := Peak()], device=device)
    assert probe.peaks == [-np.inf, 3]


def test_a_healthy_model_equals_the_cpu_and_repeats(precise):
    report = run(chain(), compare="cpu", maxerr=5e-3, check_var_value=2, **precise)
    assert (report["exit_code"], report["check_var_value"]["checked"]) == (0, 5)
    assert report["compare"]["reference_engine"]["device"] == "cpu"


FAULTS = {
    # QNN has -inf for the logarithm of a negative number.
    "qnn": ("negative = Neg(b) [third] c = Log(negative)", {}),
    # These hold integers in 32 bits, or in a float.
    "openvino": (
        "whole = Cast<to=7>(b) big = Add(whole, k) [third] wrapped = Mul(big, big) c = Cast<to=1>(wrapped)",
        {"k": np.int64(10**5)},
    ),
    # Shaders lose a sine's argument.
    "webgpu": ("far = Add(b, k) [third] c = Sin(far)", {"k": f32(3e9)}),
}


def test_a_node_that_the_device_gets_wrong_is_named(device):
    if device not in FAULTS:
        pytest.skip(f"no fault of {device} is known")
    text, weights = FAULTS[device]
    report = run(chain(text, **weights), input={"x": X}, compare="cpu", device=device, repro="case")
    assert [finding["node"] for finding in errors(report)] == ["third"]
    assert [node["name"] for node in report["repro"]["nodes"]] == ["third"]


def test_a_node_that_changes_from_run_to_run_is_named(device, custom_ops):
    model = parse(
        "g (float[2,8] x) => (float[2,8] y) <float[2,8] b> { a = Sigmoid(x) [drifting] b = ai.onnx.contrib.Drift(a) y = Neg(b) }",
        domains=["ai.onnx.contrib"],
    )
    report = run(model, check_var_value=2, c_opr_lib=custom_ops, device=device)
    assert [finding["node"] for finding in errors(report)] == ["drifting"]
    assert "drifting" in report["check_var_value"]["computed_on"][0]["cpu_nodes"]


ONLY_ON_CPU = "[third] c = ai.onnx.ml.Binarizer<threshold = 0.5>(b)"


def with_fallback():
    model = chain(ONLY_ON_CPU)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    return model


def test_a_fallback_is_named(device):
    report = run(with_fallback(), check_dispatch=True, fail_on_fallback=True, device=device)
    assert [finding["nodes"] for finding in errors(report)] == [["third"]]
    assert Counter(
        node["provider"] == "CPUExecutionProvider" for node in report["check_dispatch"]["nodes"]
    ) == {True: 1, False: 4}
    assert run(chain(), check_dispatch=True, fail_on_fallback=True, device=device)["exit_code"] == 0


def test_nodes_keep_their_names_in_the_devices_layout(device):
    model = save(
        """g (float[1,2,8,8] x) => (y) { [conv] a = Conv(x, w) [sigmoid] b = Sigmoid(a)
        [pool] y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b) }""",
        w=np.ones((2, 2, 3, 3), np.float32),
    )
    nodes = run(model, check_dispatch=True, device=device)["check_dispatch"]["nodes"]
    assert [node["name"] for node in nodes if node["status"] in ("ran", "fused")] == [
        "conv",
        "sigmoid",
        "pool",
    ]


def test_a_compiled_kernel_is_not_put_down_to_one_of_its_modules(compiler):
    model = save(
        'g (float[2,8] x) => (y) { ["/body/MatMul"] a = MatMul(x, w) ["/head/Sigmoid"] y = Sigmoid(a) }', w=W
    )
    (kernel,) = run(model, profile="p.json", device=compiler)["profile"]["operators"]
    assert (kernel["source_nodes"], kernel["module"]) == (["/body/MatMul", "/head/Sigmoid"], None)


def test_a_fallback_of_the_whole_model_is_no_gap_in_a_check(device):
    report = run(with_fallback(), range=1e4, device=device)
    assert report["range"]["coverage"]["complete"]
    assert report["range"]["computed_on"][0]["cpu_nodes"] == ["third"]


TOGETHER = {
    # It adds the two constants to each other first.
    "openvino": ("[up] high = Add(b, k) [down] c = Add(high, m)", {"k": f32(1e8), "m": f32(-1e8)}),
    # It drops a cast to an integer that is cast back.
    "qnn": ("[up] whole = Cast<to=6>(b) [down] c = Cast<to=1>(whole)", {}),
}


def long_model(device):
    text, weights = TOGETHER[device]
    before = " ".join(f"t{n + 1} = {op}(t{n})" for n, op in zip(range(9), itertools.cycle(["Tanh", "Neg"])))
    after = " ".join(f"u{n + 1} = {op}(u{n})" for n, op in zip(range(7), itertools.cycle(["Neg", "Tanh"])))
    body = f"{before} b = Sigmoid(t9) {text} u0 = Add(c, t3) {after}"
    return parse(f"g (float[2,8] t0) => (float[2,8] u7) {{ {body} }}", **weights)


@pytest.mark.parametrize("is_reference", [False, True])
def test_a_fault_within_a_compiled_part_is_narrowed(cli, compiler, is_reference):
    if compiler not in TOGETHER:
        pytest.skip(f"no such fault of {compiler} is known")
    sides = {"compare": compiler} if is_reference else {"compare": "cpu", "device": compiler}
    report = run(long_model(compiler), repro="case", **sides)
    (finding,) = errors(report)
    assert (finding["tensor"], finding["node"], finding["part"]) == ("c", "down", ["up", "down"])
    assert [node.name for node in onnx.load("case/model.onnx").graph.node] == ["up", "down"]
    again = cli(*shlex.split(report["repro"]["command"])[1:])
    assert again.code == 1 and "these 2 nodes differ when compiled together" in again.out


def test_segments_stay_on_the_device(qnn):
    """QNN takes only fixed shapes, and its logarithm shows who computed it."""
    model = chain("negative = Neg(b) [third] c = Log(negative)")
    finding = failure(model, range="inf", device=qnn, tensor_budget=1e-5)
    assert (finding["node"], finding["value"]) == ("third", "-Infinity")


def test_segments_leave_to_the_cpu_what_the_whole_model_does(qnn):
    model = """g (float[2,8] x) => (y) <float k = {0.5}> {
        a = Sigmoid(x) keep = Greater(a, k) flat = Reshape(keep, all) some = Compress(a, flat)
        size = Abs(some) [log] y = Log(size) }"""
    report = run(save(model, all=[-1]), compare="cpu", device=qnn, tensor_budget=1e-5)
    assert (report["exit_code"], "log" in report["compare"]["computed_on"][0]["cpu_nodes"]) == (0, True)


def test_a_pass_on_the_cpu_is_not_one_on_the_device(cli, qnn):
    result = cli(save(chain(shape="n,8")), "--device", qnn, "--range=1e4", "--fail_on_skipped")
    assert result.code == 1 and "range: passed in part" in result.out and "none on qnn" in result.out
    assert "make_dynamic_shape_fixed" in result.err


def test_a_node_that_the_device_refuses_in_a_segment_is_a_gap(compiler, monkeypatch):
    real = lar.Engine.open

    def refuse_the_relu(engine, source, **options):
        if options.get("purpose") == "stepping" and not engine.device.is_cpu and b"Relu" in source.model:
            raise lar.EngineError("refused")
        return real(engine, source, **options)

    monkeypatch.setattr(lar.Engine, "open", refuse_the_relu)
    report = run(chain("[third] c = Mul(b, k)", k=f32(3e4)), range=1e4, device=compiler)
    assert errors(report)[0]["node"] == "third"
    assert "runs fourth in the whole model" in report["range"]["coverage"]["gaps"][0]
    assert report["range"]["computed_on"][0]["cpu_nodes"] == ["fourth"]


def test_tf32_is_named_as_the_cause(device):
    if device != "cuda":
        pytest.skip("only CUDA has an option for TF32")
    w = np.float32(np.random.default_rng(0).normal(size=(256, 256)))
    model = save("g (float[64,256] x) => (y) { y = MatMul(x, w) }", w=w)
    assert (
        run(model, device=device, compare="cpu", provider_option="use_tf32=0", maxerr=3e-4)["exit_code"] == 0
    )
    for finding in errors(run(model, device=device, compare="cpu", maxerr=3e-4)):  # None before Ampere.
        assert (
            "TF32 is the cause: with --provider_option use_tf32=0, the outputs agree." in finding["details"]
        )
    assert not warnings(run(model, device=device, compare=device, compare_provider_option="use_tf32=0"))


def test_a_model_that_does_not_load_is_repaired_in_this_build(device):
    model = parse("g (float[2,4] x) => (float[2,4] y) { y = Relu(x) }")
    model.ir_version = 99
    with pytest.raises(lar.EngineError, match="To repair it"):
        run(model, device=device)
    assert run(model, device=device, repair="fixed.onnx")["repair"]["changed"]
