"""No output replaces a file that the run reads, however the run came to read it."""

import json
import os
import py_compile
from pathlib import Path

import numpy as np
import onnx
import pytest

import lar

from decoders import export
from support import contents, f32, load_json, parse, save, spawn

ADD = "g (float[n,2] x) => (float[n,2] y) { y = Add(x, w) }"
READER = """
from pathlib import Path
import lar.files

def lar_{hook}(run):
    try:
        Path("limits.json").read_text()
    except Exception:
        pass
    {then}
"""


@pytest.fixture
def keeps_all(cli):
    """Assert that a command is refused, and leaves each file as it was."""

    def check(*arguments):
        before = contents()
        cli(*arguments).refused("would overwrite", "which this run reads")
        assert contents() == before

    return check


@pytest.fixture(autouse=True)
def with_feed(in_empty_folder):
    save(ADD, w=[1.0, 2.0])
    Path("data/deep").mkdir(parents=True)
    for name in ("a", "b", "deep/c"):
        Path(f"data/{name}.json").write_text(json.dumps({"x": [[1, 2]]}))


@pytest.mark.parametrize("flag", ["--report", "--profile", "--html", "--io_dump"])
@pytest.mark.parametrize("item", ["data/b.json", "data/deep/c.json"])
def test_an_item_of_a_feed(keeps_all, flag, item):
    keeps_all("model.onnx", "--feed", "data", "--iter", 1, flag, item)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_by_any_link(keeps_all, link):
    link("data/a.json", "r.json")
    keeps_all("model.onnx", "--feed", "data", "--report", "r.json")
    os.symlink("data", "alias")
    keeps_all("model.onnx", "--feed", "alias", "--report", "data/deep/../b.json")


@pytest.mark.parametrize("name", ["genai_config.json", "tokenizer_config.json", "generation_config.json"])
@pytest.mark.parametrize("model", ["export", "export/model.onnx"])
def test_the_settings_beside_a_model(keeps_all, model, name):
    export()
    Path("export", name).write_text("{}")
    keeps_all(model, "--report", f"export/{name}")


def test_a_tokenizer_from_another_folder(keeps_all):
    export(folder="words")
    Path("words/tokenizer_config.json").write_text("{}")
    job = export()[0], "--tokenizer", "words", "--prompt", "a dog"
    keeps_all(*job, "--report", "words/tokenizer_config.json")


def test_the_weights_of_a_reference(keeps_all):
    model = parse(ADD, w=[1.0, 2.0])
    onnx.save(model, "other.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    keeps_all("model.onnx", "--compare", "other.onnx", "--profile", "weights")


@pytest.mark.parametrize("hook", ["configure", "after_load", "after_run"])
@pytest.mark.parametrize("flag", ["--report", "--html"])
def test_a_file_that_a_plugin_merely_opens(keeps_all, hook, flag):
    Path("limits.json").write_text("[1]")
    Path("mine.py").write_text(READER.format(hook=hook, then=""))
    keeps_all("model.onnx", "--plugin", "mine.py", flag, "limits.json")


def test_a_file_that_a_plugin_opens_on_a_callers_thread(keeps_all):
    Path("limits.json").write_text("[1]")
    Path("mine.py").write_text(READER.format(hook="after_iteration", then=""))
    keeps_all("model.onnx", "--plugin", "mine.py", "--thread=2", "--report", "limits.json")


def test_a_plugin_cannot_write_over_what_the_run_read(keeps_all):
    then = "lar.files.write_json(Path('data/a.json'), 0)"
    Path("mine.py").write_text(READER.format(hook="after_run", then=then))
    keeps_all("model.onnx", "--feed", "data", "--plugin", "mine.py")


@pytest.mark.parametrize("flag", ["--report", "--html", "--profile_host"])
@pytest.mark.parametrize("file", ["data/a.json", "weights"])
def test_a_run_that_fails_before_it_knows_what_it_reads(cli, flag, file):
    model = parse(ADD, w=[1.0, 2.0])
    onnx.save(model, "other.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    Path("model.onnx").write_text("broken")
    before = contents()
    assert cli("model.onnx", "--feed", "data", "--compare", "other.onnx", flag, file).code == 2
    assert contents() == before


def test_such_a_run_still_reports_into_an_empty_file(cli):
    Path("r.json").touch()
    cli("model.onnx", "--input", "absent.npy", "--report", "r.json")
    assert "absent.npy" in load_json("r.json")["error"]


def test_a_module_that_a_plugin_imports_from_its_bytecode():
    Path("limits.py").write_text("MOST = 1")
    Path("mine.py").write_text("import limits\ndef lar_after_run(): pass")
    py_compile.compile("limits.py")
    spawn("model.onnx", "--plugin", "mine.py", "--report", "limits.py").refused("would overwrite")
    assert Path("limits.py").read_text() == "MOST = 1"


def test_results_may_lie_among_the_inputs_and_be_replaced(cli):
    job = "model.onnx --feed data --range 9 --fail_on_skipped --report data/r.json --html data/r.html"
    job += " --dot data/dot --io_dump data/io.txt --get_static_mem_info data/plan --profile data/p.json"
    for _ in range(2):
        assert cli(*job.split()).code == 0
        assert load_json("data/r.json")["feed"]["items"] == 3


def test_a_later_run_may_replace_what_an_earlier_one_read():
    np.save("x.npy", f32([[1, 2]]))
    lar.run("model.onnx", input="x.npy", quiet=True)
    lar.run("model.onnx", io_dump="x.npy", quiet=True)
    assert not Path("x.npy").read_bytes().startswith(b"\x93NUMPY")
