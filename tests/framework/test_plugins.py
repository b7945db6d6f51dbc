"""Plugins from outside: loading, listing and blaming them."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import lar
from lar_plugins import BUILT_INS

from support import save, spawn, warnings

GREETER = """
from dataclasses import dataclass
import lar
__version__ = "2.5"

def lar_add_flags(flags):
    flags.add_value("greet", "Say hello.")

def lar_create_option(flags):
    return Greeting(flags["greet"]) if flags["greet"] else None

@dataclass
class Greeting(lar.Option):
    name: str

    def lar_after_run(self, run):
        run.report["greeting"] = self.name
        run.console.show(f"hello, {self.name}")
"""
BAD_PROBE = """
from lar.graph import Merge, Probe

class Careless(Probe):
    readings = {"x": Merge.SUM}
    def measure(self, ops, tensor):
        return {}["x"]

def lar_before_outspec(run):
    run.model.watch(Careless())
"""
BAD_MODEL = """
import lar

class Careless(lar.Model):
    flavour = "careless"
    def read(self):
        return lar.Signature()
    def inference(self):
        return lambda inputs: 1 / 0

def lar_open_model(path):
    return Careless(path)
"""


def write(name, source):
    Path(name).write_text(source)
    return name


def install_plugin(name, source):
    Path(f"{name}.py").write_text(source)
    os.mkdir(f"{name}-1.dist-info")
    Path(f"{name}-1.dist-info/METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    Path(f"{name}-1.dist-info/entry_points.txt").write_text(f"[lar]\n{name} = {name}\n")


def test_installed_plugins_are_found_and_their_faults_exit_3():
    install_plugin("broken", "import not_there")
    install_plugin(
        "vendor",
        "import lar\n"
        "@lar.hookimpl\ndef lar_add_flags(flags): flags.add_switch('explode', 'Fail.')\n"
        "@lar.hookimpl\ndef lar_create_option(flags): return 1 / 0 if flags['explode'] else None\n",
    )
    assert ["vendor", "vendor", "1", "--explode"] in map(str.split, spawn("--list_plugins").out.splitlines())
    assert "broken" not in spawn(save(), "--no_plugin", "broken").err
    assert "vendor:\n  --explode" in spawn("--helpfull").out
    fine, terse, verbose = (
        spawn(save(), *flags) for flags in ([], ["--explode"], ["--explode", "--verbose"])
    )
    assert (fine.code, terse.code, verbose.code) == (0, 3, 3)
    assert "plugin broken is skipped" in fine.err
    assert "plugin vendor" in terse.err
    assert ("Traceback" in terse.err, "Traceback" in verbose.err) == (False, True)


@pytest.mark.parametrize(
    "arguments",
    [
        "--plugin greeter.py --greet you",
        "--greet you --plugin=greeter.py --plugin greeter.py",
        "--greet you --flagfile f.flags",
    ],
)
def test_a_file_is_a_plugin_wherever_it_is_named(cli, arguments):
    write("greeter.py", GREETER)
    write("f.flags", "--plugin greeter.py")
    assert "hello, you" in cli(save(), *arguments.split()).out


def test_a_flag_file_can_be_a_pipe():
    write("greeter.py", GREETER)
    assert (
        "hello, pipe"
        in spawn(save(), "--flagfile", "/dev/stdin", input="--greet pipe --plugin greeter.py").out
    )


def test_a_module_and_a_path_from_python(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    write("polite.py", GREETER)
    for how in ({"plugin": "polite"}, {"plugin": [Path("polite.py")]}, {"plugins": ["polite.py"]}):
        assert lar.run(save(), greet="you", **how)["greeting"] == "you"


def test_the_list(cli):
    files = write("greeter.py", GREETER), write("broken.py", "import not_there")
    listed = cli("--list_plugins", "--plugin", files[0], "--plugin", files[1], "--no-plugin", "range").out
    rows = {line.split()[0]: line.split()[1:] for line in listed.splitlines()}
    assert rows["greeter"] == ["greeter.py", "2.5", "--greet"]
    assert rows["compare"] == ["lar", lar.__version__, "--compare", "--compare_provider_option"]
    assert rows["range"] == ["lar", lar.__version__, "switched", "off"]
    assert rows["broken"][:3] == ["broken.py", "failed:", "ModuleNotFoundError:"]


def test_a_plugin_that_does_nothing_is_a_warning_in_the_report_too():
    with pytest.warns(UserWarning, match="plugin idle implements no hook"):
        report = lar.run(save(), plugin=write("idle.py", "x = 1"))
    assert (report["exit_code"], "implements no hook" in warnings(report)[0]["message"]) == (0, True)


@pytest.mark.parametrize(
    ("source", "cause"),
    [("def (", "SyntaxError"), ("raise SystemExit(0)", "SystemExit"), ("import absent", "'absent'")],
)
@pytest.mark.parametrize("flags", [[], ["--its_own_flag"]])
def test_a_named_plugin_must_load(cli, source, cause, flags):
    assert cli(save(), "--report=r.json").code == 0
    result = cli("model.onnx", "--plugin", write("mine.py", source), "--report=r.json", *flags)
    result.refused("mine.py fails to import", cause)
    assert lar.read_report("r.json")["exit_code"] == 2
    with pytest.raises(lar.UsageError, match="fails to import"):
        lar.run("model.onnx", plugin="mine.py")
    assert cli("model.onnx", "--plugin", "mine.py", "--no_plugin", "mine").code == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--plugin absent.py", "absent.py is no Python file"),
        ("--plugin greeter", "Write greeter.py"),
        ("--plugin", "needs a value"),
        ("--no_plugin rang", "Did you mean range?"),
        ("--no_plugin lar", "cannot be switched off"),
        ("--no_plugin range --range 1", "unknown flag --range"),
        ("--plugin greeter.py --report greeter.py", "would overwrite"),
    ],
)
def test_bad_usage(cli, arguments, words):
    write("greeter.py", GREETER)
    cli(save(), *arguments.split()).refused(words)


def test_a_clash_names_both_owners_and_the_way_out(cli):
    arguments = save(), "--plugin", write("rival.py", GREETER.replace('"greet"', '"range"')), "--range", "me"
    result = cli(*arguments)
    assert (result.code, "plugins range and rival both declare --range" in result.err) == (3, True)
    assert "hello, me" in cli(*arguments, "--no_plugin", "range").out


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def lar_after_runn(run): pass", "Did you mean lar_after_run?"),
        ("def lar_after_run(runn): pass", "plugin mine does not fit"),
        ("def lar_after_load(run): 1 / 0", "plugin mine, in lar_after_load: ZeroDivisionError"),
        ("def lar_after_run(run): run.report['odd'] = {1, 2}", "the report's odd"),
        (BAD_PROBE, "plugin mine, in the stage compile: KeyError"),
        (BAD_MODEL, "plugin mine, in lar_execute: ZeroDivisionError"),
    ],
    ids=["misspelt", "argument", "hook", "report", "probe", "model"],
)
def test_a_fault_is_laid_at_the_right_door(cli, source, words):
    result = cli(save(), "--plugin", write("mine.py", source))
    assert (result.code, "Traceback" in result.err) == (3, False)
    assert words in result.err


def test_a_working_copy_takes_the_place_of_the_installed_plugin():
    install_plugin("greeter", GREETER)
    Path("copy").mkdir()
    edited = write("copy/greeter.py", GREETER.replace("hello", "howdy"))
    assert "howdy, you" in spawn(save(), "--plugin", edited, "--greet", "you").out


def test_declaring_a_probe_does_not_import_onnx():
    source = (
        BAD_PROBE.partition("def lar_")[0] + "def lar_after_run(): import sys; print('onnx' in sys.modules)"
    )
    assert spawn(save(), "--plugin", write("light.py", source), "--quiet").out == "False\n"


class Forgetful(lar.Option):
    def lar_create_option(self):
        return self

    def lar_after_iteration(self):
        pass

    def lar_after_run(self):
        pass


def test_an_option_without_a_state_is_named_when_a_run_is_resumed():
    lar.run(save(), output_folder="out", iter=2)
    notes = lar.run(save(), plugins=[Forgetful()], ckpt="out", iter=4)["notes"]
    assert "plugin Forgetful covers the run only from iteration 2" in notes


@pytest.mark.parametrize("name", BUILT_INS)
def test_any_built_in_can_be_switched_off(cli, name):
    model = save("g (float[batch,1] x) => (float[batch,1] y) { a = Neg(x) y = Exp(a) }")
    np.save("x.npy", np.ones((2, 1), np.float32))
    for job in ("--feed x.npy --pipeline 2 --range 9", "--feed x.npy --benchmark --output_folder out"):
        result = cli(model, "--no_plugin", name, *job.split())
        assert result.code == 0 or re.search("unknown flag|switched off", result.err), result


@pytest.mark.parametrize(
    "source", ["def lar_page_sections(): 1 / 0", "def lar_after_run(run): run.report['exit_code'] = 0"]
)
def test_a_late_fault_is_in_the_report_and_hides_no_error(cli, source):
    arguments = save(), "--plugin", write("mine.py", source), "--report", "r.json", "--html", "page.html"
    assert cli(*arguments).code == lar.read_report("r.json")["exit_code"] == 3
    cli(*arguments, "--input", "absent.npy").refused("absent.npy")


def test_a_file_with_a_taken_name_goes_by_its_path(cli):
    arguments = save(), "--plugin", write("range.py", GREETER), "--plugin", "./range.py", "--greet", "you"
    assert "hello, you" in cli(*arguments, "--no_plugin", "range").out


def test_keywords_take_tuples_and_lists():
    model = save("g (float[1] x) => (float[1] y) { a = Exp(x) y = Exp(a) }")
    report = lar.run(model, range=1.05, range_ignore=("a", "y"), pipeline_devices=["cpu", "cpu"])
    assert (report["range"]["ignored"], report["environment"]["device"]) == (2, "cpu,cpu")


def test_an_option_is_created_before_the_model_is_opened_unless_it_asks_for_the_model():
    calls = []

    class Early:
        def lar_create_option(self):
            calls.append("early")

        def lar_open_model(self):
            calls.append("open")

    class Late:
        def lar_create_option(self, model):
            calls.append(model.flavour)

    lar.run(save(), plugins=[Late(), Early()], quiet=True)
    assert calls == ["early", "open", "mdl"]
