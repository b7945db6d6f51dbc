"""The examples in the manual work, and show what it says."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys

import onnx
import pytest

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NUMBER = re.compile(r"-?\d+\.\d+")


def blocks(language):
    found = (
        (page, re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)) for page in PAGES
    )
    return [
        pytest.param(block, id=f"{page.stem}-{n}") for page, texts in found for n, block in enumerate(texts)
    ]


@pytest.fixture(autouse=True)
def with_examples(in_empty_folder):
    shutil.copytree(ROOT / "examples", "examples")


@pytest.mark.parametrize("block", blocks("console"))
def test_commands(cli, block):
    command, *shown = block.splitlines()
    result = cli(*shlex.split(command.removeprefix("$ lar ")))
    assert result.code == ("failed" in block)
    # The last digit of a float may differ between processors.
    printed = NUMBER.sub(lambda number: f"{float(number[0]):.3g}", result.out + result.err).splitlines()
    for line in shown:
        assert NUMBER.sub(lambda number: f"{float(number[0]):.3g}", line) in printed


@pytest.mark.parametrize("block", blocks("python"))
def test_scripts(block):
    subprocess.run([sys.executable, "-c", block], check=True)


def test_the_first_command_of_the_readme(cli):
    arguments = re.search(r"\.venv/bin/lar (.*)", PAGES[0].read_text("utf-8"))[1]
    assert cli(*arguments.split()).code == 0


def test_every_flag_is_in_the_manual(cli):
    manual = " ".join(page.read_text("utf-8") for page in PAGES)
    flags = set(re.findall(r"^  (--\w+)", cli("--helpfull").out, re.MULTILINE)) - {"--version"}
    assert [flag for flag in flags if not re.search(rf"{flag}\b", manual)] == []


def test_the_example_model_is_what_its_script_builds():
    assert runpy.run_path("examples/make_block.py")["build"]() == onnx.load("examples/block.onnx")
