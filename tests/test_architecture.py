"""The rules of the design that import-linter cannot see."""

import ast
import subprocess
import sys
from collections import Counter

from lar.flags.arguments import Arguments
from lar.runner.runner import Runner
from lar_plugins import BUILT_INS

from support import ROOT, save


def trees(module):
    path = ROOT.joinpath(*module.split("."))
    files = path.rglob("*.py") if path.is_dir() else [path.with_suffix(".py")]
    return [ast.parse(file.read_text("utf-8")) for file in files]


def flags_read(tree):
    """Yield each literal name in `flags[...]`, or in a call of a method of `flags`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith("flags"):
            operands = [node.slice]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[0].endswith("flags"):
            operands = node.args[:1] if ".add_" in ast.unparse(node.func) else node.args
        else:
            continue
        yield from (operand.value for operand in operands if isinstance(operand, ast.Constant))


def test_no_plugin_reads_anothers_flags():
    runner = Runner(Arguments())
    runner.load_plugins()
    owners = {flag.name: flag.owner for flag in runner.flags.declarations}
    read = {
        (plugin, flag)
        for plugin, module in BUILT_INS.items()
        for tree in trees(module)
        for flag in flags_read(tree)
    }
    assert ("range", "range_ignore") in read
    assert {
        (plugin, flag) for plugin, flag in read if owners.get(flag, plugin) not in (plugin, "lar")
    } == set()


def test_no_class_name_means_two_things():
    nodes = (node for package in ("lar", "lar_plugins") for tree in trees(package) for node in ast.walk(tree))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef) and node.name[0] != "_")
    assert [name for name, count in names.items() if count > 1] == ["Result"]  # lar.testing has its own.


def test_every_plugin_is_listed():
    found = {path.stem for path in ROOT.glob("lar_plugins/*/*") if path.stem[0] != "_"}
    assert found == {module.rpartition(".")[2] for module in BUILT_INS.values()}


def test_a_plain_run_imports_only_the_front_of_each_plugin():
    """Each module that every run imports adds to the time from start to exit."""
    script = (
        "import sys, numpy.random, onnxruntime; known = set(sys.modules)\n"
        "import lar.cli; lar.cli.main([sys.argv[1], '--quiet']); print(*set(sys.modules) - known)"
    )
    imported = set(subprocess.check_output([sys.executable, "-c", script, save()], text=True).split())
    fronts = {name for module in BUILT_INS.values() for name in (module, module.rpartition(".")[0])}
    deeper = {name for name in imported - fronts if name.startswith("lar_plugins.")}
    assert {name for name in deeper if not name.startswith("lar_plugins.data.inputs.")} == set()
    heavy = "lar.profiling", "lar.comparison", "lar.judging"
    assert not [name for name in imported if name.startswith(heavy)]

    packages = {
        name.partition(".")[0] for name in imported if "_sysconfigdata" not in name
    } - sys.stdlib_module_names
    assert packages == {"absl", "lar", "lar_plugins", "numpy", "orjson", "pluggy"}
    assert imported.isdisjoint({"decimal", "socket", "subprocess", "concurrent.futures"})
