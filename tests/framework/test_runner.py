import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import lar

from support import LAR, f32, load_json, save

ENDLESS = """g (float[1] x) => (float[1] y) <bool go = {1}> {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
        d = Identity(c) t = Cos(s) }> }"""
STAGES = ["before_load", "after_load", "before_outspec", "after_outspec"]


class Diary:
    def __init__(self, act=lambda run, iteration: None):
        self.calls, self.act = [], act

    @lar.hookimpl
    def lar_before_load(self, run):
        self.calls.append("before_load")
        run.cleanup.callback(self.calls.append, "cleanup")

    @lar.hookimpl
    def lar_after_load(self):
        self.calls.append("after_load")

    @lar.hookimpl
    def lar_before_outspec(self):
        self.calls.append("before_outspec")

    @lar.hookimpl
    def lar_after_outspec(self):
        self.calls.append("after_outspec")

    @lar.hookimpl
    def lar_before_iteration(self, iteration):
        self.calls.append(f"before {iteration.index}")

    @lar.hookimpl
    def lar_after_iteration(self, run, iteration):
        self.calls.append(f"after {iteration.index}")
        self.act(run, iteration)

    @lar.hookimpl
    def lar_after_run(self):
        self.calls.append("after_run")


def raising(error):
    def act(run, iteration):
        raise error

    return act


def test_hooks_are_called_in_order():
    diary = Diary()
    lar.run(save(), plugins=[diary], iter=2)
    assert diary.calls == [*STAGES, "before 0", "after 0", "before 1", "after 1", "after_run", "cleanup"]


def test_a_failed_check_stops_the_iterations_but_not_the_last_stage():
    diary = Diary(lambda run, iteration: run.add_finding(lar.Finding("mine", "error", "no good")))
    assert lar.run(save(), plugins=[diary])["exit_code"] == 1
    assert diary.calls == [*STAGES, "before 0", "after 0", "after_run", "cleanup"]


def test_an_interrupt_is_raised_after_the_last_stage_and_the_files():
    diary = Diary(raising(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        lar.run(save(), plugins=[diary], report="r.json")
    assert diary.calls[-2:] == ["after_run", "cleanup"]
    assert load_json("r.json")["exit_code"] == 130


@pytest.mark.parametrize("error", [ZeroDivisionError("oops"), SystemExit("oops")])
def test_a_fault_names_the_plugin_and_the_hook(error):
    diary = Diary(raising(error))
    with pytest.raises(lar.Fault, match=r"plugin Diary, in lar_after_iteration.*oops"):
        lar.run(save(), plugins=[diary], report="r.json")
    assert diary.calls[-2:] == ["after 0", "cleanup"]
    assert load_json("r.json")["exit_code"] == 3


def test_a_misspelt_hook_is_an_error():
    class Sloppy:
        @lar.hookimpl
        def lar_after_laod(self):
            pass

    with pytest.raises(lar.Fault, match=r"(?s)Sloppy.*Did you mean lar_after_load"):
        lar.run(save(), plugins=[Sloppy()])


def test_a_plugin_can_replace_the_loop_and_supply_inputs():
    class Backwards:
        @lar.hookimpl
        def lar_after_load(self, run):
            run.inputs.sets = [{"x": f32([n])} for n in range(3)]

        @lar.hookimpl
        def lar_execute(self, run):
            infer, run.report["backwards"] = run.model.inference(), []
            for index in (2, 1, 0):
                iteration = run.begin_iteration(index)
                run.report["backwards"] += infer(iteration.inputs)
                run.finish_iteration(iteration)
            return True

    report = lar.run(save(), plugins=[Backwards()])
    assert (report["backwards"], report["timing"]["iterations"]) == ([[4], [2], [0]], 3)


def test_runs_share_no_state_and_work_in_threads():
    assert lar.run(save(), iter=3, range=5)["timing"]["iterations"] == 3
    reports = []
    thread = threading.Thread(target=lambda: reports.append(lar.run("model.onnx")))
    thread.start()
    thread.join()
    assert (reports[0]["timing"]["iterations"], "range" in reports[0]) == (10, False)


def test_the_report_is_strict_json_and_equals_what_run_returns():
    report = lar.run(save(), report="r.json", range="inf", input={"x": f32([float("nan")])})
    assert load_json("r.json") == report
    assert (report["schema"], report["range"]["limit"]) == (1, "Infinity")
    assert report.keys() >= {"model", "environment", "timing", "findings"}


@pytest.mark.parametrize(
    ("model", "flags"), [(ENDLESS, []), (ENDLESS, ["--range=9"]), (None, ["--iter=1e9"])]
)
def test_ctrl_c_stops_even_an_endless_loop_and_leaves_the_files(model, flags):
    os.mkdir("scratch")
    command = [
        *LAR,
        save(model) if model else save(),
        *flags,
        "--report=r.json",
        "--profile=p.json",
        "--verbose",
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env={**os.environ, "TMPDIR": os.path.abspath("scratch")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if b"stage execute" in line)
        threading.Thread(target=process.stderr.read, daemon=True).start()
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert load_json("r.json")["exit_code"] == 130
    assert "operators" in load_json("p.json")
    assert not list(Path("scratch").glob("lar-*"))


@pytest.mark.parametrize(("preset", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "true"}, "true")])
def test_telemetry_is_off_before_the_engine_is_imported(preset, expected):
    script = (
        "import os, sys\n"
        "def spy(event, args):\n"
        "    if event == 'import' and args[0] == 'onnxruntime': print(os.environ['ORT_DISABLE_TELEMETRY'])\n"
        "sys.addaudithook(spy)\nimport lar, onnxruntime"
    )
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | preset
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True).split() == [expected]


def test_setting_what_a_run_does_not_have_is_a_fault():
    class Misspelt:
        def lar_after_load(self, run):
            run.input_sets = [{"x": f32([1])}]

    with pytest.raises(lar.Fault, match="a run has no input_sets"):
        lar.run(save(), plugins=[Misspelt()])
