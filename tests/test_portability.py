"""lar does without what only Linux has, and says how to mend an installation."""

import errno
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import lar
from lar.engine import advice
from lar.testing import Result

from support import load_json, save, spawn

MODEL = 'g (float[n, 2] x) => (float[n, 2] y) { [double] "倍" = Add(x, x) [square] y = Mul("倍", "倍") }'

WITHOUT_LINUX = """
import os, signal, sys, warnings

# These two have code for each system, and choose it on import.
import filelock, psutil

for module in ("fcntl", "grp", "pty", "pwd", "resource", "termios"):
    sys.modules[module] = None
for name in dir(os):
    if name.startswith(("sched_", "posix_", "fork", "getloadavg", "getuid", "killpg", "mkfifo")):
        delattr(os, name)
for name in ("SIGALRM", "SIGHUP", "SIGPIPE", "SIGUSR1", "alarm", "pthread_kill", "pthread_sigmask", "setitimer"):
    delattr(signal, name)

def hide_linux_files(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys", "/dev")):
        if not sys._getframe(1).f_globals["__name__"].startswith("psutil"):
            raise FileNotFoundError(arguments[0])

sys.addaudithook(hide_linux_files)
warnings.filterwarnings("error", category=EncodingWarning, module="lar")

from lar.cli import main

sys.exit(main())
"""


def without_linux(arguments):
    """With the encoding that a pipe has on Windows."""
    command = [sys.executable, "-X", "warn_default_encoding", "-c", WITHOUT_LINUX, *arguments.split()]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, capture_output=True, encoding="cp1252", env=environment, timeout=120)
    return Result(done.returncode, done.stdout, done.stderr)


@pytest.mark.parametrize(
    ("arguments", "written"),
    [
        ("--range 1e4 --profile p.json --html p.html --dot d", ["p.json", "p.html", "d/model.dot"]),
        ("--benchmark --max_time 0.2 --export_csv t.csv --model_dump o.ort", ["t.csv", "o.ort"]),
        ("--compare unoptimized --check_dispatch --get_static_mem_info m", ["m"]),
        ("--feed x:rows.npy --output_folder out", ["out"]),
        ("--fitting --max_time 0.5", []),
        ("--lite --profile p.json", ["p.json"]),
    ],
)
def test_the_main_jobs_without_linux(arguments, written):
    np.save("rows.npy", np.ones((4, 2), np.float32))
    result = without_linux(f"{save(MODEL)} {arguments} --report r.json")
    assert result.code == 0, result.err
    assert "is skipped" not in result.err
    assert load_json("r.json")["timing"]["iterations"] > 0
    assert [path for path in written if not Path(path).exists()] == []


def test_a_failed_check_without_linux():
    result = without_linux(f"{save(MODEL)} --input x:[[1,6]] --range 10 --repro case")
    assert result.code == 1, result.err
    assert "\\u500d is not within ±10" in result.out
    assert load_json("case/lar.json")["finding"]["tensor"] == "倍"


def test_core_pinning_is_refused_without_linux():
    without_linux(f"{save()} --multi_thread_core_ids 0").refused("Linux only")


def test_the_api_prints_to_a_stream_of_any_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "ascii"))
    assert lar.run(save(MODEL), input="x:[[1,6]]", range=10)["exit_code"] == 1
    assert b"\\u500d is not within \\xb110" in printed.getvalue()


def test_a_pipe_that_is_closed_as_on_windows(monkeypatch):
    def write(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    with open("pipe", "w", encoding="utf-8") as pipe:
        pipe.write = write
        monkeypatch.setattr(sys, "stdout", pipe)
        assert lar.run(save(), report="r.json")["exit_code"] == load_json("r.json")["exit_code"] == 0


def test_progress_on_a_terminal_of_no_size(monkeypatch):
    monkeypatch.setattr("lar.console.BAR_DELAY_S", 0)
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    screen.isatty = lambda: True
    with lar.Console().progress("steps", 2) as advance:
        advance()
    assert "1/2" in screen.getvalue()


def test_an_input_is_safe_where_case_is_ignored(cli):
    Path("inputs.json").write_text('{"x": [1]}', "utf-8")
    if not Path("INPUTS.json").exists():
        os.link("inputs.json", "INPUTS.json")
    cli(save(), "--input", "inputs.json", "--report", "INPUTS.json").refused("would overwrite inputs.json")


def test_a_missing_extra_names_its_own_package(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    cli(save(), "--workers", 2).refused(
        "--workers needs distributed", "pip install distributed", "pipx inject lar", "--with distributed"
    )


def install_records(monkeypatch, *builds):
    """Make these the only installed packages, by their metadata."""
    for build in builds:
        (folder := Path(f"{build.replace('-', '_')}-1.0.dist-info")).mkdir()
        (folder / "METADATA").write_text(f"Name: {build}\nVersion: 1.0\n")
    monkeypatch.setattr(sys, "path", [os.getcwd()])


def test_two_runtimes_are_pointed_out(monkeypatch):
    with monkeypatch.context() as patch:
        install_records(patch, "onnxruntime", "onnxruntime-gpu")
        said = advice.when_missing("cuda")
    assert said.startswith("onnxruntime 1.0 and onnxruntime-gpu 1.0 are installed over each other")
    assert "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu==1.0" in said


@pytest.mark.parametrize("flag", ["--version", "--list_devices"])
def test_the_clash_of_two_builds_is_named_with_its_remedy(flag):
    assert "over each other" not in spawn(flag).out
    (folder := Path("onnxruntime_openvino-1.24.1.dist-info")).mkdir()
    (folder / "METADATA").write_text("Name: onnxruntime-openvino\nVersion: 1.24.1\n")
    shown = spawn(flag).out
    assert f"over each other, and onnxruntime {onnxruntime.__version__} is the one that runs" in shown
    assert (
        "pip uninstall -y onnxruntime onnxruntime-openvino && pip install onnxruntime-openvino==1.24.1"
        in shown
    )


@pytest.mark.parametrize(
    ("built_for", "packages"),
    [
        ("13.0", '"onnxruntime-gpu[cuda,cudnn]" "tensorrt-cu13<11"'),
        ("12.8", '"onnxruntime-gpu[cuda,cudnn]<1.27" "tensorrt-cu12<11"'),
    ],
)
def test_the_advice_for_tensorrt_fits_the_build(monkeypatch, built_for, packages):
    monkeypatch.setattr(onnxruntime, "cuda_version", built_for)
    assert advice.when_failing("tensorrt").endswith(packages)
    assert packages in advice.when_missing("tensorrt")


def test_the_libraries_of_tensorrt_are_loaded_before_its_provider():
    Path("tensorrt_libs.py").write_text("print('loaded')")
    code = "from lar.devices import Device; Device('{}ExecutionProvider').attach(None, {{}})"
    for provider, shown in (("Tensorrt", b"loaded"), ("CUDA", b"")):
        assert subprocess.check_output([sys.executable, "-c", code.format(provider)]).strip() == shown


@pytest.mark.parametrize(
    ("builds", "command"),
    [
        ([], "pip install onnxruntime "),
        (["onnxruntime-gpu"], "pip uninstall -y onnxruntime-gpu && pip install onnxruntime-gpu==1.0 "),
    ],
)
def test_the_advice_without_a_runtime(monkeypatch, builds, command):
    with monkeypatch.context() as patch:
        install_records(patch, *builds)
        said = advice.when_no_engine()
    assert command in said


def test_importing_without_a_runtime_gives_that_advice():
    code = "import sys; sys.modules['onnxruntime'] = None; from lar import run"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8")
    assert done.stderr.splitlines()[-1] == f"ModuleNotFoundError: {advice.when_no_engine()}"
