"""The examples in the manual work, and show what it says."""

import io
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import onnx
import pytest

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = [page for page in PAGES if page.parent.name != "reference"]
NUMBER = re.compile(r"-?\d+\.\d+")


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def lines_for_real_models(page):
    return {line for kind, block in blocks(page) if kind == "shellsession" for line in block.splitlines()}


def rounded(text):
    """The last digit of a float may differ between processors."""
    return NUMBER.sub(lambda number: f"{float(number[0]):.3g}", text)


@pytest.fixture(autouse=True)
def with_examples(in_empty_folder, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setattr("sys.stdin", io.StringIO())


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.stem)
def test_examples(cli, page):
    """In order and in one folder, as a reader would try them."""
    for language, block in blocks(page):
        if language == "python":
            subprocess.run([sys.executable, "-c", block], check=True)
        elif language == "console":
            for example in re.split(r"^\$ lar ", block, flags=re.MULTILINE)[1:]:
                command, *shown = example.splitlines()
                result = cli(*shlex.split(command))
                assert result.code == ("failed" in example), result
                assert set(map(rounded, shown)) <= set(rounded(result.out + result.err).splitlines()), result
        else:
            assert not re.search(r"^lar ", block, re.MULTILINE), "a command belongs in a console block"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else ()
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "name", ["flags", "hooks", "api", pytest.param("combinations", marks=pytest.mark.slow)]
)
def test_the_reference_is_what_the_code_gives(name):
    path, content = runpy.run_path(ROOT / "docs/generate.py")["page"](name)
    assert path.read_text("utf-8") == content, "run python docs/generate.py"


def test_the_flags_offered_for_those_of_other_tools_exist(cli):
    rows = re.findall(r"^\| .* \| (.*) \|$", (ROOT / "docs/other-tools.md").read_text("utf-8"), re.MULTILINE)
    assert set(re.findall(r"--\w+", " ".join(rows))) <= set(re.findall(r"--\w+", cli("--helpfull").out))


def test_the_first_command_of_the_readme(cli):
    arguments = re.search(r"\.venv/bin/lar (.*)", PAGES[0].read_text("utf-8"))[1]
    assert cli(*arguments.split()).code == 0


def test_every_flag_that_the_manual_names_exists(cli):
    """Code that starts with a flag, or with lar, is taken for lar's. The flags of other tools have hyphens."""
    pages = [page for page in MANUAL if page.stem not in ("other-tools", "plugins", "benchmarks")]
    manual = "\n".join(page.read_text("utf-8") for page in pages)
    code = re.findall(r"(?:`(?=--)|`lar |^\$ lar )([^`\n]*)", manual, re.MULTILINE)
    named = set(re.findall(r"--\w+\b(?!-)", " ".join(code))) - {"--nostrict", "--with"}  # The second is uv's.
    assert len(named) > 100
    assert named - set(re.findall(r"--\w+", cli("--helpfull").out)) == set()


def test_the_readme_shows_only_output_that_a_guide_has():
    """The slow tests follow the guides on real models."""
    guides = {line for page in MANUAL if page.parent.name == "guides" for line in lines_for_real_models(page)}
    assert len(shown := lines_for_real_models(PAGES[0])) > 10
    assert shown - guides == set()


def test_the_example_model_is_what_its_script_builds():
    assert runpy.run_path("examples/make_block.py")["build"]() == onnx.load("examples/block.onnx")
