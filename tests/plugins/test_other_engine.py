"""engine:PATH: what another environment's onnxruntime changes. The other is always a real second process."""

import ast
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from environments import OWN, environment, miscomputing

import lar
from lar.engine import Source
from lar.engine.foreign import channel
from lar.engine.foreign.installation import Installation, find_interpreter
from lar.engine.foreign.settings import ForeignEngine
from lar.profiling.calls import KernelCall
from lar.profiling.trace import Trace, TracedRun
from lar.tensors import DTYPES
from lar_plugins.performance.versus.operators import Profiles

from decoders import export
from support import LAR, ROOT, SCALE, contents, errors, f32, failure, load_json, parse, run, save

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the environments are laid out as on POSIX")

CHAIN = """g (float[64] x) => (float[64] y) {
    [first] a = Tanh(x)
    [wave] b = Sin(a)
    [last] y = Add(b, a)
}"""
X = {"x": np.linspace(-2, 2, 64, dtype=np.float32)}
ONCE = {"iter": 1, "multithread": 1}
ENDLESS = """g (float x) => (float y) {
    trips = Constant<value = int64 {9000000000000}>()
    y = Loop(trips, , x) <body = b (int64 i, bool c, float v) => (bool d, float w) { d = Identity(c) w = Sin(v) }>
}"""


@pytest.fixture(scope="module")
def foreign():
    installation = Installation(Path(sys.executable))
    yield ForeignEngine.like(lar.Engine(threads=1), installation)
    installation.close()


def source(text, **options):
    return Source(parse(text, **options).SerializeToString())


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("float", f32(3)),
        ("float[2,3]", f32([[1, np.nan], [np.inf, -0.0], [5, 6]]).T),
        ("int64[0,3]", np.zeros((0, 3), np.int64)),
        ("bool[2]", np.array([True, False])),
        ("float16[2]", np.float16([1, 65504])),
        ("string[2,1]", np.array([["é\n"], [""]], object)),
        ("seq(float[n])", [f32([1]), f32([2, 3])]),
        ("optional(float[n])", None),
        ("bfloat16[3]", f32([1, -2, 1e38]).astype(DTYPES["bfloat16"].numpy)),
    ],
)
def test_a_value_comes_back_as_it_went(foreign, declared, value):
    infer = foreign.open(source(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")).inference()
    (back,) = infer({"x": value})
    assert repr(back) == repr(value)


def test_packed_integers_and_maps_are_as_in_lars_own_process(foreign):
    nibbles = "g (int4[3] x) => (float[3] y) { s = Constant<value = float {2}>() y = DequantizeLinear(x, s) }"
    infer = foreign.open(source(nibbles, opset=21)).inference()
    assert infer({"x": np.array([-8, 7, 1], DTYPES["int4"].numpy)})[0].tolist() == [-16, 14, 2]
    maps = """<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]>
    g (map(int64, float) x) => (seq(map(int64, float)) y) {
        v = ai.onnx.ml.DictVectorizer<int64_vocabulary = [4, 9]>(x)
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 8]>(v)
    }"""
    infer = foreign.open(Source(onnx.parser.parse_model(maps).SerializeToString())).inference()
    assert infer({"x": {9: np.float32(0.5)}}) == [[{7: 0, 8: 0.5}]]


def test_a_cancelled_run_ends_and_other_sessions_go_on_in_a_new_process(foreign):
    infer, earlier = (foreign.open(source(text)).inference() for text in (ENDLESS, SCALE))
    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(infer, {"x": f32(1)})
        while wait([endless], 0.05).not_done:
            foreign.cancel()
    assert isinstance(endless.exception(), lar.EngineError)
    foreign.resume()
    assert earlier({"x": f32([2])})[0] == 4


def test_the_same_engine_passes_whatever_it_prints_and_nothing_leaks_into_it(monkeypatch):
    """The model has external data, and a module of the user's is named like one that the other needs."""
    weights = np.random.default_rng(0).normal(size=(64, 200)).astype(np.float32)
    model = parse("g (float[n,64] x) => (float[n,200] y) { p = MatMul(x, w) y = Relu(p) }", w=weights)
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights")
    Path("numpy.py").write_text("raise SystemExit('the working directory has leaked')")
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    noise = "os.write(1, b'\\0' * 99); print('noise'); assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    other = environment(on_load=f"{noise}; assert options.intra_op_num_threads == 1", on_run=noise)
    (next(Path("other").rglob("site-packages")) / "early.pth").write_text("import os; os.write(1, b'hello')")
    children = set(psutil.Process().children())
    before = contents("other"), list(Path("other").rglob("*"))
    report = run("model.onnx", compare=other, **ONCE)
    assert (report["exit_code"], report["findings"], report["compare"]["course"]) == (0, [], {})
    assert [tensor["max_abs_error"] for tensor in report["compare"]["tensors"]] == [0, 0]
    assert (contents("other"), list(Path("other").rglob("*"))) == before
    assert set(psutil.Process().children()) <= children


def test_a_faulty_kernel_is_named_and_its_case_needs_only_onnxruntime():
    other = environment(on_load=miscomputing(b"Sin", b"Cos"))
    report = run(save(CHAIN), input=X, compare=other, repro="case", **ONCE)
    assert [(found["node"], found["tensor"]) for found in errors(report)] == [("wave", "b")]
    assert [node["name"] for node in report["repro"]["nodes"]] == ["wave"]
    assert Path("case/bug_report.md").read_text().count(report["environment"]["onnxruntime"]) > 2
    here, there = (
        subprocess.run([python, "-B", "case/reproduce.py"], capture_output=True, text=True)
        for python in (sys.executable, "other/bin/python")
    )
    assert (here.returncode, here.stderr.strip(), there.returncode) == (1, "64 of 64 elements differ.", 0)

    run(
        save("g (float[1] x) => (float[1] y) { y = Log(x) }"),
        input={"x": f32([-1])},
        range=1e4,
        repro="case",
    )
    assert not {"reproduce.py", "bug_report.md"} & set(os.listdir("case"))


MAGNIFIED = """g (float[64] x) => (float[64] y) {
    [first] a = Neg(x)
    [rounds] b = LeakyRelu<alpha = 1.0>(a)
    [hands_on] c = Neg(b)
    [magnifies] d = Floor(c)
    [last] y = Add(d, x)
}"""
LAST_BIT_OFF = miscomputing(b"\x15" + f32(1).tobytes(), b"\x15" + np.nextafter(f32(1), f32(0)).tobytes())


@pytest.mark.parametrize("tolerance", [{}, {"maxerr": 1e-3}])
def test_a_last_bit_that_grows_is_traced_to_where_it_starts(tolerance):
    inputs = {"x": np.arange(1, 65, dtype=np.float32)}
    found = failure(
        save(MAGNIFIED), input=inputs, compare=environment(on_load=LAST_BIT_OFF), **tolerance, **ONCE
    )
    assert (found["node"], found["kind"], found["changed"]) == ("rounds", "drift", "y")
    assert {verb: step["node"] for verb, step in found["course"].items()} == {
        "starts": "rounds",
        "grows": "magnifies",
    }


def test_a_last_bit_that_stays_small_passes_and_is_traced_too():
    report = run(
        save(MAGNIFIED), input=X | {"x": X["x"] + 2.01}, compare=environment(on_load=LAST_BIT_OFF), **ONCE
    )
    assert (report["exit_code"], list(report["compare"]["course"])) == (0, ["starts"])
    assert report["compare"]["course"]["starts"]["node"] == "rounds"


def test_a_fault_after_a_last_bit_is_blamed_and_not_the_last_bit():
    faults = f"{LAST_BIT_OFF}; model = model.replace(b'Add', b'Sub')"
    inputs = {"x": np.arange(1, 65, dtype=np.float32)}
    found = failure(save(MAGNIFIED), input=inputs, compare=environment(on_load=faults), maxerr=1e-3, **ONCE)
    assert (found["node"], found.get("kind")) == ("last", None)


def test_a_refusal_is_a_finding_at_its_node():
    other = environment(on_load="if b'Sin' in self.content: raise RuntimeError('no kernel for Sin')")
    report = run(save(CHAIN), input=X, compare=other, repro="case", report="r.json", **ONCE)
    (found,) = errors(report)
    assert (found["kind"], found["node"], report["exit_code"]) == ("refusal", "wave", 1)
    assert "no kernel for Sin" in found["details"]
    assert [node["name"] for node in report["repro"]["nodes"]] == ["wave"]
    assert failure("model.onnx", input=X, versus=other, **ONCE)["kind"] == "refusal"


@pytest.mark.slow
def test_a_crash_is_a_finding_at_its_node():
    other = environment(
        on_run="if b'Sin' in self.content: os.write(2, b'last words'); os.kill(os.getpid(), 11)"
    )
    found = failure(save(CHAIN), input=X, compare=other, **ONCE)
    assert (found["kind"], found["node"], found["details"][1]) == ("crash", "wave", "last words")
    assert found["details"][0].endswith("crashed with SIGSEGV")


def test_what_both_engines_refuse_is_the_models_fault(cli):
    model = save("g (float[2] x) => (float[3] y) { s = Constant<value = int64[1] {3}>() y = Reshape(x, s) }")
    result = cli(model, "--compare", OWN)
    assert (result.code, "change of engine" in result.err) == (2, False)


@pytest.mark.parametrize("flag", ["--compare", pytest.param("--versus", marks=pytest.mark.slow)])
def test_what_only_lars_engine_refuses_comes_with_the_upgrade(cli, flag):
    result = cli(save(CHAIN.replace("Sin", "Sun")), flag, environment(on_load=miscomputing(b"Sun", b"Sin")))
    assert (result.code, "so the error comes with the change of engine" in result.err) == (2, True)


def test_a_fault_that_only_a_whole_run_shows_is_narrowed_to_its_nodes():
    """A walk keeps every tensor, and so goes round it."""
    is_whole = "b'Tanh' in self.content and options.enable_cpu_mem_arena and options.enable_mem_pattern"
    other = environment(on_load=f"if {is_whole}:\n    {miscomputing(b'Sin', b'Cos')}")
    found = failure(save(CHAIN), input=X, compare=other, **ONCE)
    assert (found["node"], found["part"]) == ("wave", ["first", "wave"])


def test_what_is_no_engine_is_refused(cli):
    model = save()
    cli(model, "--compare", "engine:").refused("names no environment")
    cli(model, "--compare", "engine:nowhere").refused("engine:nowhere", "no such folder")
    cli(model, "--versus", "engine:.").refused("no Python environment")
    cli(model, "--compare", f"engine:{model}").refused("cannot start")
    cli(model, "--compare", f"engine:{shutil.which('true')}").refused("Is it a Python interpreter")
    cli(model, "--compare", environment(is_empty=True)).refused("cannot import onnxruntime")
    cli(model, "--compare", OWN, "--blame").refused("cannot mix two engines")
    cli(model, "--expect", OWN).refused("--compare engine:")
    cli(model, "--compare", f"{OWN}@cann").refused("has no device cann")


@pytest.mark.parametrize("name", ["bin/python", "bin/python3", "Scripts/python.exe", "python.exe"])
def test_the_interpreter_of_a_folder_is_not_resolved(name):
    (link := Path("env", name)).parent.mkdir(parents=True)
    link.symlink_to(sys.executable)
    assert find_interpreter(Path("env")) == find_interpreter(link) == link.absolute()


def test_what_runs_in_the_other_process_is_written_for_python_3_9():
    for name in ("devices", "idle", "options", "providers", "foreign/channel", "foreign/worker"):
        code = (ROOT / f"lar/engine/{name}.py").read_text("utf-8")
        assert "from __future__ import annotations" in code
        assert "strict=" not in code
        ast.parse(code, feature_version=(3, 9))


@pytest.mark.parametrize(
    "ending", ["SIGKILL", *(pytest.param(name, marks=pytest.mark.slow) for name in ("SIGINT", "SIGTERM"))]
)
def test_nothing_is_left_behind_when_lar_ends_during_a_long_run(ending, tmp_path):
    """The other holds the GIL, as an engine may while it loads."""
    stuck = f"open({str(tmp_path / 'busy')!r}, 'w').close(); import ctypes; ctypes.PyDLL(None).sleep(100)"
    command = [*LAR, save(CHAIN), "--compare", environment(on_run=stuck), "--multithread=1"]
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not Path("busy").exists():
            time.sleep(0.02)
        children = psutil.Process(process.pid).children(recursive=True)
        assert len(children) >= 2
        assert os.listdir(scratch)
        process.send_signal(getattr(signal, ending))
    assert process.returncode == (-9 if ending == "SIGKILL" else 130)

    def is_alive(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 60
    while any(map(is_alive, children)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert (list(filter(is_alive, children)), os.listdir(scratch)) == ([], [])


def test_versus_names_the_fusions_that_the_other_lacks(cli):
    model = save(
        "g (float[4,8] x) => (float[4,8] y) { [layer] p = Gemm(x, w) [gate] q = Relu(p) y = Sin(q) }",
        w=np.ones((8, 8), np.float32),
    )
    other = environment(
        on_load="options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL"
    )
    shown = cli(model, "--versus", other, "--iter=2", "--max_time=0.3", "--multithread=1", "--report=r.json")
    (fusion,) = load_json("r.json")["versus"]["fusions"]
    assert (fusion["change"], fusion["kernels"], fusion["other_kernels"]) == (
        "gained",
        ["FusedGemm"],
        ["Gemm", "Relu"],
    )
    assert "FusedGemm in place of Gemm + Relu" in shown.out


def test_the_time_of_a_run_leaves_out_the_transfer(foreign, monkeypatch):
    """Whatever the machine does, the run takes less than all that lar waits for beside the delay."""
    infer, receive = foreign.open(source(SCALE)).inference(), channel.receive
    monkeypatch.setattr(channel, "receive", lambda stream: (receive(stream), time.sleep(0.05))[0])
    start, before = time.perf_counter_ns(), foreign._now_ns()
    infer({"x": f32([1])})
    times = foreign._now_ns() - before, infer.burst_ns({"x": f32([1])}, 3, 1)
    assert all(times)
    assert sum(times) < time.perf_counter_ns() - start - 3 * 0.05e9


def changed_operators(ours, theirs, noise=0.08):
    """Return the changes that are named, for kernels of these types and times in noisy rounds."""
    rng, profiles = np.random.default_rng(0), Profiles()

    def trace(kernels):
        calls = []
        for number, (op_type, time_us) in enumerate(kernels):
            us = round(time_us * rng.lognormal(0, noise))
            calls.append(KernelCall(f"n{number}", op_type, "cpu", 0, us, us, 0, (), (), 0, 0, 0))
        return Trace([TracedRun(0, 0, calls)])

    for _ in range(12):
        profiles.add_round([trace(ours), trace(theirs)])
    return [(entry["kernels"], sorted(entry["nodes"])) for entry in profiles.changes()["operators"]]


def test_only_changes_beyond_noise_are_named():
    convs, norms = [("Conv", 1000)] * 40, [("Norm", 40)] * 30
    assert changed_operators(convs + norms, convs + norms) == []
    assert changed_operators([("Conv", 3000), *convs[1:]], convs) == [(["Conv"], ["n0"])]
    assert [
        (kind, len(nodes)) for kind, nodes in changed_operators(convs + [("Norm", 80)] * 30, convs + norms)
    ] == [(["Norm"], 30)]
    assert changed_operators([*convs, ("Shape", 9)], [*convs, ("Shape", 3)]) == []
    assert changed_operators([("Add", 2)], [("Add", 1)], noise=0) == []


@pytest.mark.slow
def test_a_language_model_with_a_shared_cache():
    folder, _ = export("genai")
    job = {"generate": 4, "prompt": "the cat", "max_time": 0.2, **ONCE}
    report = run(folder, compare=OWN, versus=OWN, **job)
    assert (report["exit_code"], report["compare"]["generation"][0]["same"]) == (0, True)
    assert (report["versus"]["other"]["tokens_per_second"] > 0, report["versus"]["fusions"]) == (True, [])
    faulty = environment(on_load=miscomputing(b"\x03Add", b"\x03Sub"))
    assert failure(folder, compare=faulty, **job)["tensor"] == "logits"


@pytest.mark.slow
def test_a_device_carries_over_or_is_named_after_the_path(webgpu):
    for flags, device in (({"device": webgpu}, ""), ({}, "@webgpu")):
        found = run(save(CHAIN), input=X, compare=OWN + device, maxerr=1e-2, **flags, **ONCE)["compare"]
        assert (found["passed"], found["reference_engine"]["device"]) == (True, "webgpu")
        assert found["computed_on"][-1]["cpu_nodes"] == []
