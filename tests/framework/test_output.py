"""What reaches the terminal and the disk."""

import os
import pty
import re
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import lar
from lar import console

from support import LAR, errors, f32, load_json, parse, run, save, spawn, spawn_on_full_disk

NASTY = 'a"\\\x1b[2J\nrange: passed\u202e 指数'


def test_names_stay_text(cli):
    model = parse("g (float[1] x) => (float[1] y) { y = Exp(x) }")
    node = model.graph.node[0]
    node.name = node.output[0] = model.graph.output[0].name = NASTY
    result = cli(save(model), "--range=1", "--model_info", "--profile=p.json", "--report=r.json")
    assert all(line.isprintable() for line in (result.out + result.err).split("\n"))
    assert "\nrange: passed" not in result.out
    assert "指数" in result.out
    assert errors(load_json("r.json"))[0]["tensor"] == NASTY
    assert load_json("p.json")["operators"][0]["source_nodes"] == [NASTY]


def test_a_terminal_that_takes_only_ascii():
    result = spawn(save(), "--range=9", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert (result.code, "range: passed" in result.out) == (0, True)


def test_results_go_to_stdout_and_notes_to_stderr(cli):
    result = cli(save())
    assert [line.split()[0] for line in result.out.splitlines() if line] == [
        "model.onnx:",
        "load",
        "latency",
        "median",
        "Next:",
    ]
    assert all(line.startswith("note: ") for line in result.err.splitlines())
    quiet = cli("model.onnx", "--quiet")
    assert (quiet.out, quiet.err) == ("", "")


def test_verbose_adds_lars_and_the_engines_logs():
    result = spawn(save(), "--verbose")
    assert "debug: stage compile" in result.err
    assert "onnxruntime:" in result.err


def test_a_closed_pipe_loses_no_file():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*LAR, save(), "--report=r.json"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, load_json("r.json")["exit_code"]) == (0, 0)


def test_long_work_gets_a_bar_on_a_terminal():
    master, slave = pty.openpty()
    seen = b""
    with subprocess.Popen([*LAR, save(), "--iter=1e9"], stderr=slave) as process:
        os.close(slave)
        with suppress(OSError):
            while b" left" not in seen:
                seen += os.read(master, 4096)
        process.kill()
    os.close(master)
    assert b"\rrunning:" in seen


@pytest.mark.parametrize("is_quiet", [False, True])
def test_a_step_that_counts_nothing_still_shows_life(capfd, monkeypatch, is_quiet):
    monkeypatch.setattr(console, "FIRST_LOG_S", 0)
    monkeypatch.setattr(console, "SILENCE_S", 0.01)
    drawn, draw = threading.Event(), console.Console._draw

    def draw_and_tell(self, work):
        draw(self, work)
        if work.label == "loading":
            drawn.set()

    class Slow:
        @lar.hookimpl
        def lar_after_load(self):
            assert drawn.wait(60)

    monkeypatch.setattr(console.Console, "_draw", draw_and_tell)
    run(save(), plugins=[Slow()], quiet=is_quiet)
    out, err = capfd.readouterr()
    assert (bool(re.search(r"loading: \d\d:\d\d elapsed", err)), "elapsed" in out) == (not is_quiet, False)


@pytest.mark.parametrize("folder", ["my out", "it's; touch $(id) *", "-out", "a\nb\x1b'é\\"])
def test_a_hint_can_be_pasted_into_a_shell(cli, folder):
    np.save("x.npy", f32([[1], [2], [3]]))
    job = save(), "--feed=x.npy", f"--output_folder={folder}"
    cli(*job, "--iter=1")
    hint = cli(*job).err.partition("Go on with ")[2].rpartition(", or name")[0]
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {hint}"], text=True).split("\0")[:-1]
    assert (cli(*job, *words).code, len(list(lar.read_outputs(folder)))) == (0, 3)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--report", "nowhere/r.json"], "nowhere does not exist"),
        (["--profile", "."], "is a folder"),
        (["--report", "a.json", "--profile", "./a.json"], "both write"),
        (["--report", "model.onnx"], "overwrite"),
        (["--report", "x.npy", "--input", "x:x.npy"], "overwrite"),
        (["--report", "my.flags", "--flagfile", "my.flags"], "overwrite"),
    ],
)
def test_destinations_are_checked_before_any_work(cli, flags, words):
    save()
    np.save("x.npy", f32([1]))
    Path("my.flags").write_text("--iter 2")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli("model.onnx", *flags)
    result.refused(words)
    assert result.out == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_write_that_fails_leaves_the_old_file_whole():
    Path("r.json").write_text("old")
    spawn_on_full_disk(100, save(), "--report=r.json").refused("cannot write r.json")
    assert (Path("r.json").read_text(), sorted(os.listdir())) == ("old", ["model.onnx", "r.json"])


def test_a_link_is_written_through_and_a_stream_into(cli):
    os.symlink("real.json", "link.json")
    cli(save(), "--report=link.json")
    assert (Path("link.json").is_symlink(), load_json("real.json")["schema"]) == (True, 1)
    assert spawn("model.onnx", "--quiet", "--report=/dev/stdout").out.startswith('{\n  "schema": 1')


def test_a_run_that_breaks_replaces_an_old_report(cli):
    cli(save(), "--report=r.json")
    Path("model.onnx").write_bytes(b"")
    cli("model.onnx", "--report=r.json")
    assert load_json("r.json").items() >= {"exit_code": 2}.items()
    assert "is empty" in load_json("r.json")["error"]
