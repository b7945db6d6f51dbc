"""However a run ends, no earlier verdict stands, nothing is lost, and the plugins hear of it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import lar

from support import LAR, f32, load_json, run, save, spawn

WITNESS = """
import pathlib
def lar_after_report(report):
    pathlib.Path("heard").write_text(str(report["exit_code"]))
"""


@pytest.fixture(autouse=True)
def with_an_old_verdict(in_empty_folder):
    assert run(save(), report="r.json")["exit_code"] == 0
    Path("witness.py").write_text(WITNESS)


@pytest.mark.parametrize(
    "arguments",
    [
        "model.onnx --rnage 1 --report r.json",
        "model.onnx --report=r.json --range zero",
        "model.onnx --report r.json --range_ignore x",
        "model.onnx --report r.json --range 1 --lite",
        "model.onnx --report r.json --device nonsense",
        "model.onnx --report r.json --thread 2 --pipeline 2",
        "model.onnx --report r.json --profile absent/p.json",
        "model.onnx --report r.json --io_dump witness.py",
        "model.onnx --flagfile absent.flags --report r.json",
        "model.onnx --flagfile broken.flags",
        "model.onnx stray --report r.json",
        "absent.onnx --report r.json",
        "--report r.json",
    ],
)
def test_a_refused_run_replaces_the_old_verdict(cli, arguments):
    Path("broken.flags").write_text('--input "x:[1]\n--report r.json')
    result = cli("--plugin", "witness.py", *arguments.split())
    result.refused()
    report = lar.read_report("r.json")
    assert (report["exit_code"], f"lar: {report['error']}\n") == (2, result.err)
    assert Path("heard").read_text() == "2"
    assert Path("witness.py").read_text() == WITNESS


def test_so_does_one_whose_plugins_cannot_be_loaded_and_a_call_from_python(cli):
    cli("model.onnx", "--report", "r.json", "--plugin", "absent.py").refused("absent.py")
    assert load_json("r.json")["exit_code"] == 2
    run("model.onnx", report="r.json")
    with pytest.raises(lar.UsageError):
        run("model.onnx", report=Path("r.json"), rnage=1)
    assert load_json("r.json")["exit_code"] == 2


@pytest.mark.parametrize(
    "arguments",
    [
        "model.onnx --baseline r.json --report r.json",
        "model.onnx --basline ./r.json --report r.json",
        "model.onnx --report r.json --input=x:r.json --typo",
        "model.onnx --report r.json --baseline link.json --typo",
        "model.onnx --report r.json --flagfile gate.flags --typo",
        "model.onnx --report r.json --plugin reader.py",
        "model.onnx --report r.json --plugin late_reader.py",
        "r.json --report r.json --html p.html",
    ],
)
def test_a_report_that_the_run_reads_stays(cli, arguments):
    Path("link.json").symlink_to("r.json")
    Path("gate.flags").write_text("--baseline r.json")
    for name, hook in (("reader.py", "lar_before_load"), ("late_reader.py", "lar_after_load")):
        Path(name).write_text(f"import pathlib\ndef {hook}(run): run.protect(pathlib.Path('r.json'))")
    old = Path("r.json").read_bytes()
    cli(*arguments.split()).refused()
    assert Path("r.json").read_bytes() == old


@pytest.mark.parametrize("fault", ["--typo", "--device nonsense"])
def test_before_the_flags_are_good_no_other_file_is_touched(cli, fault):
    Path("notes.json").write_text('{"exit_code": 0}')
    Path("notes.html").write_text("<p>mine</p>")
    cli("model.onnx", "--report", "notes.json", "--html", "notes.html", *fault.split()).refused()
    cli("model.onnx", "--report", "new.json", "--html", "new.html", *fault.split()).refused()
    assert (Path("notes.json").read_text(), Path("notes.html").read_text()) == (
        '{"exit_code": 0}',
        "<p>mine</p>",
    )
    assert not list(Path().glob("new.*"))


def test_a_models_weights_are_not_taken_for_an_old_report(cli):
    model = lar.testing.tiny_model("g (float[2] x) => (y) { y = Mul(x, w) }", w=[1.0, 2.0])
    onnx.save(model, "apart.onnx", save_as_external_data=True, location="w.json", size_threshold=0)
    cli("apart.onnx", "--report", "w.json").refused("which this run reads")
    assert Path("w.json").read_bytes() == f32([1, 2]).tobytes()


@pytest.mark.parametrize("question", ["--help", "--version", "--list_plugins", "--list_devices"])
def test_a_question_is_no_run(cli, question):
    old = Path("r.json").read_bytes()
    assert cli("--report", "r.json", question).code == 0
    assert Path("r.json").read_bytes() == old


def test_an_old_page_does_not_stand_either(cli):
    run("model.onnx", html="p.html")
    assert "No check was asked for" in Path("p.html").read_text("utf-8")
    cli("model.onnx", "--<b>typo", "--html", "p.html").refused()
    page = Path("p.html").read_text("utf-8")
    assert ("No check was asked for" in page, "Did not finish" in page, "--&lt;b&gt;typo" in page) == (
        False,
        True,
        True,
    )


def dying_in(hook, how):
    Path("victim.py").write_text(
        f"import ctypes, os, resource\ndef {hook}():\n    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n    {how}\n"
    )
    return "model.onnx", "--plugin", "victim.py", "--report", "r.json"


@pytest.mark.parametrize(
    ("hook", "stage"),
    [("lar_add_flags", "start"), ("lar_after_load", "after_load"), ("lar_after_iteration", "execute")],
)
def test_a_kill_leaves_a_report_that_says_so(hook, stage):
    assert spawn(*dying_in(hook, "os.kill(os.getpid(), 9)")).code == -9
    report = lar.read_report("r.json")
    assert (report["exit_code"], f"in the stage {stage}," in report["error"]) == (3, True)


def test_a_report_of_a_killed_run_is_no_baseline_but_gives_a_page(cli):
    spawn(*dying_in("lar_after_load", "os.kill(os.getpid(), 9)"))
    cli("model.onnx", "--baseline", "r.json").refused("--baseline")
    assert cli("r.json", "--html", "p.html").code == 0
    assert "Did not finish" in Path("p.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("how", "flags", "words"),
    [("ctypes.string_at(0)", [], "Segmentation fault"), ("os.abort()", ["--flagfile", "v.flags"], "Aborted")],
)
def test_a_native_crash_names_its_stage(how, flags, words):
    Path("v.flags").write_text("--verbose")
    result = spawn(*dying_in("lar_after_outspec", how), *flags)
    assert (result.code < 0, load_json("r.json")["exit_code"]) == (True, 3)
    assert f"lar: native code crashed in the stage after_outspec: {words}\n" in result.err
    assert ("in lar_after_outspec" in result.err) == bool(flags)


@pytest.mark.parametrize(("number", "echoes"), [(signal.SIGTERM, 0), (signal.SIGTERM, 1), (signal.SIGHUP, 1)])
def test_a_signal_is_ctrl_c_and_keeps_the_trained_model(number, echoes):
    save("g (float[1,2] x) => (float[1,2] y) { y = MatMul(x, w) }", "net.onnx", w=np.eye(2, dtype=np.float32))
    Path("scratch").mkdir()
    flags = (
        "--train --iter 1e9 --save_model trained.onnx --range inf --range_graph optimized --plugin witness.py"
    )
    with subprocess.Popen(
        [*LAR, "net.onnx", *flags.split(), "--report", "r.json"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env={**os.environ, "TMPDIR": os.path.abspath("scratch")},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        try:
            next(line for line in process.stderr if b"iteration 0: loss" in line)
            assert list(Path("scratch").glob("lar-*"))
            time.sleep(0.1)
            for _ in range(1 + echoes):
                process.send_signal(number)
                time.sleep(0.002)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert (load_json("r.json")["exit_code"], Path("heard").read_text()) == (130, "130")
    assert not np.array_equal(
        onnx.numpy_helper.to_array(onnx.load("trained.onnx").graph.initializer[0]), np.eye(2)
    )
    assert not list(Path("scratch").glob("lar-*"))


def test_a_signal_before_the_model_is_read_ends_it_in_order_too():
    result = spawn(*dying_in("lar_before_load", "os.kill(os.getpid(), 15)"), "--plugin", "witness.py")
    assert (result.code, load_json("r.json")["exit_code"], Path("heard").read_text()) == (130, 130, "130")


def test_a_signal_that_is_ignored_stays_so_and_handlers_are_put_back():
    command = [*LAR, *dying_in("lar_after_load", "os.kill(os.getpid(), 1)")]
    assert subprocess.run(["nohup", *command], capture_output=True).returncode == 0
    before = signal.getsignal(signal.SIGTERM)
    run("model.onnx", output_folder="out")
    assert signal.getsignal(signal.SIGTERM) is before


class Witness:
    def __init__(self):
        self.heard = []

    def lar_after_report(self, report):
        self.heard.append(report["exit_code"])


@pytest.mark.parametrize("is_wrapper", [False, True])
@pytest.mark.parametrize(
    ("error", "code"), [(ZeroDivisionError, 3), (lar.UsageError, 2), (KeyboardInterrupt, 130)]
)
def test_every_plugin_hears_of_the_end_once_even_if_another_fails(error, code, is_wrapper):
    class Failing:
        @lar.hookimpl(wrapper=is_wrapper)
        def lar_after_report(self):
            raise error("oops")
            yield

    first, last = Witness(), Witness()
    with pytest.raises((lar.LarError, KeyboardInterrupt)):
        run("model.onnx", plugins=[first, Failing(), Failing(), last], report="r.json")
    assert (first.heard, last.heard, load_json("r.json")["exit_code"]) == ([code * is_wrapper], [code], code)


def test_a_fault_in_cleaning_up_is_in_the_report():
    class Untidy:
        def lar_before_load(self, run):
            run.cleanup.callback(lambda: 1 / 0)

    with pytest.raises(lar.Fault):
        run("model.onnx", plugins=[Untidy()], report="r.json")
    assert load_json("r.json")["exit_code"] == 3


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    "arguments", ["model.onnx --profile p.json", "model.onnx --quiet --plugin printer.py", "--help"]
)
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_stdout_is_no_plugins_fault(arguments, unbuffered):
    Path("printer.py").write_text("def lar_after_run(): print('mine')")
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*LAR, *arguments.split(), "--report", "r.json"],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        )
    assert (done.returncode, "No space left" in done.stderr, "fault" in done.stderr) == (2, True, False), (
        done.stderr
    )
    assert load_json("r.json")["exit_code"] == 2
    assert Path("p.json").exists() == ("--profile" in arguments)
